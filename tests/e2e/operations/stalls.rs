//! Callers that stop sending or reading in the middle.

use std::time::Duration;

use reqwest::Method;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};
use towline_tests::{KB, MB, Stack, noise};

use crate::ports::tcp::Server;

const IMPATIENT: &[&str] = &["--stall-timeout=1s"];

#[tokio::test]
async fn a_body_that_stops_coming_is_refused_and_leaves_nothing() {
    let stack = Stack::with(IMPATIENT, &["--agent=cat"]).await;
    let path = stack.disk().write("a", "old");
    let others = [
        stack.input(json!({"prompt": "go"})),
        stack.api.post("/api/agent").json(json!({})),
    ];
    let mut exchanges = Vec::new();
    for call in stack.uploads(&path, noise(MB)).into_iter().chain(others) {
        let mut exchange = call.begin().await;
        exchange.send_half().await;
        exchanges.push(exchange);
    }
    for mut exchange in exchanges {
        let message = exchange.reply().await.error(400, "incomplete_body");
        assert!(message.contains("stalled for 1s"), "{message}");
    }
    stack.executor.closes_its_files().await;
    assert_eq!(stack.disk().files(), ["a"]);
    assert_eq!(stack.disk().text("a"), "old");
}

#[tokio::test]
async fn a_slow_body_may_take_longer_than_the_timeout() {
    let stack = Stack::with(&["--stall-timeout=3s"], &[]).await;
    let mut upload = stack.put(&stack.path("a"), "").announce(40).await;
    for _ in 0..40 {
        sleep(Duration::from_millis(100)).await;
        upload.write(b"x").await;
    }
    upload.reply().await.ok();
}

#[tokio::test]
async fn an_answer_that_is_not_read_is_broken_off() {
    let stack = Stack::with(IMPATIENT, &[]).await;
    let path = stack.disk().sparse("large", 1024 * MB);
    let download = stack.download(&path).stream().await;
    stack.executor.closes_its_files().await;
    assert!(download.bytes().await.is_err());
}

#[tokio::test]
async fn quiet_streams_and_a_websocket_that_is_not_read_live_on() {
    let stack = Stack::with(IMPATIENT, &["--agent=sleep 3; echo done"]).await;
    let server = Server::start().await;
    let mut quiet = stack.call(Method::GET, "/ws").socket().await.unwrap();
    let unread = stack.call(Method::GET, &format!("/tcp/{}", server.port));
    let (mut unread, mut tcp) = (unread.socket().await.unwrap(), server.accept().await);
    let (piece, mut sent) = (noise(64 * KB), 0);
    while let Ok(count) = timeout(Duration::from_millis(300), tcp.write(&piece)).await {
        sent += count.unwrap();
    }

    let events = stack.input(json!({"prompt": "go"})).events().await;
    assert_eq!(events.rest().await.last().unwrap()["type"], "OUTPUT");
    quiet.send(json!({"type": "CONNECT"})).await;
    quiet.expect("CONNECTED").await;
    while sent > 0 {
        sent -= unread.message().await.expect("the socket is open").len();
    }
}
