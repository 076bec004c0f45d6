//! Callers that stop sending or reading in the middle.

use std::time::Duration;

use reqwest::Method;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::sleep;
use towline_tests::{KB, MB, Stack, in_time, noise};

use crate::ports::tcp::Server;

const SHORT_STALL_TIMEOUT: &[&str] = &["--stall-timeout=1s"];

#[tokio::test]
async fn a_body_that_stops_coming_is_refused_and_leaves_nothing() {
    let stack = Stack::with(SHORT_STALL_TIMEOUT, &["--agent=cat"]).await;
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

/// Leaves a download unread until the frontend's stall timeout has ended it.
async fn stall_a_download(stack: &Stack) {
    let path = stack.disk().sparse("large", 1024 * MB);
    let download = stack.download(&path).stream().await;
    stack.executor.closes_its_files().await;
    assert!(download.bytes().await.is_err());
}

#[tokio::test]
async fn an_answer_that_is_not_read_is_broken_off() {
    stall_a_download(&Stack::with(SHORT_STALL_TIMEOUT, &[]).await).await;
}

/// Writes until it is dropped, and counts in `sent`.
async fn flood(tcp: &mut TcpStream, sent: &mut usize) {
    let piece = noise(64 * KB);
    loop {
        *sent += tcp.write(&piece).await.expect("the connection stays open");
        assert!(*sent < 128 * MB, "no back-pressure reaches the port");
    }
}

#[tokio::test]
async fn quiet_streams_and_a_websocket_that_is_not_read_live_on() {
    let stack = Stack::with(SHORT_STALL_TIMEOUT, &["--agent=sleep 3; echo done"]).await;
    let server = Server::start().await;
    let mut quiet = stack.call(Method::GET, "/ws").socket().await.unwrap();
    let unread = stack.call(Method::GET, &format!("/tcp/{}", server.port));
    let (mut unread, mut tcp) = (unread.socket().await.unwrap(), server.accept().await);

    // The WebSocket has been blocked for a whole stall timeout once the kernel holds bytes for it
    // that it cannot deliver, and neither end moves while the frontend times a download out.
    let mut sent = 0;
    in_time("the unread WebSocket blocks its writer", async {
        loop {
            let before = (sent, unread.peer_send_queue());
            tokio::select! {
                () = flood(&mut tcp, &mut sent) => {}
                () = stall_a_download(&stack) => {}
            }
            if before.1 > 0 && before == (sent, unread.peer_send_queue()) {
                break;
            }
        }
    })
    .await;

    let events = stack.input(json!({"prompt": "go"})).events().await;
    assert_eq!(events.rest().await.last().unwrap()["type"], "OUTPUT");
    quiet.send(json!({"type": "CONNECT"})).await;
    quiet.expect("CONNECTED").await;
    while sent > 0 {
        sent -= unread.message().await.expect("the socket is open").len();
    }
}
