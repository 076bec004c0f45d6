//! The agent's WebSocket.

use reqwest::Method;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use towline_tests::{Instance, KB, MB, Socket, Stack, in_time, until};

use super::events::two_part_agent;
use super::input::WAITING_AGENT;
use super::turns::{in_session, release, say};
use crate::process::exec::child_ends;

pub(crate) async fn open(instance: &Instance) -> Socket {
    instance.call(Method::GET, "/ws").socket().await.unwrap()
}

/// A socket in the session `s`, and the status that it was told.
pub(crate) async fn connect(stack: &Stack, seen: &Value) -> (Socket, Value) {
    let mut socket = open(stack).await;
    socket
        .send(json!({"type": "CONNECT", "session_id": "s", "last_msg_id": seen}))
        .await;
    let status = socket.expect("CONNECTED").await["status"].take();
    (socket, status)
}

/// A socket that has started a turn in the session `s`.
pub(crate) async fn begin(stack: &Stack) -> Socket {
    let (mut socket, _) = connect(stack, &Value::Null).await;
    socket.send(input("go")).await;
    socket
}

fn input(prompt: &str) -> Value {
    json!({"type": "INPUT", "prompt": prompt})
}

#[tokio::test]
async fn turns_on_one_socket_share_a_session_with_no_connect_and_in_any_case() {
    let stack = Stack::with_agent("cat").await;
    let mut socket = stack.call(Method::GET, "/ws/input").socket().await.unwrap();
    for (kind, length) in [("INPUT", 2), ("input", 4)] {
        socket.send(json!({"type": kind, "prompt": "héllo"})).await;
        assert_eq!(socket.expect("assistant").await["content"], "héllo");
        let output = socket.expect("OUTPUT").await;
        assert_eq!(output["result"], "héllo");
        assert_eq!(
            output["session"]["messages"].as_array().unwrap().len(),
            length
        );
    }
}

#[tokio::test]
async fn a_bad_message_gets_an_error_and_the_socket_stays_open() {
    let stack = Stack::with_agent("cat").await;
    let mut socket = open(&stack).await;
    for (message, cause) in [
        (r#"{"type":"SEAL"}"#, "SEAL"),
        ("{", "invalid JSON"),
        (r#"{"type":"INPUT"}"#, "prompt"),
        (
            r#"{"type":"INPUT","prompt":"a","files":[{"name":"b"}]}"#,
            "files[0]",
        ),
        (
            r#"{"type":"INPUT","prompt":"a","files":[{"data":"!"}]}"#,
            "files[0].data",
        ),
        (
            r#"{"type":"ASK_USER_RESPONSE","answer":"a"}"#,
            "not waiting",
        ),
    ] {
        socket.send_message(message).await;
        let error = socket.expect("ERROR").await;
        assert!(
            error["message"].as_str().unwrap().contains(cause),
            "{error}"
        );
    }
    socket.send(json!({"type": "PONG"})).await;
    socket.send(input("still here")).await;
    assert_eq!(socket.skip_to("OUTPUT").await["result"], "still here");
}

#[tokio::test]
async fn a_second_connect_is_accepted_and_replays_what_was_missed() {
    let stack = Stack::with(&[], &[&two_part_agent()]).await;
    assert_eq!(connect(&stack, &Value::Null).await.1, "new");
    let mut old = begin(&stack).await;
    let first = old.expect("assistant").await;
    // The old socket is still open, as it may be after a reload.
    let (mut reloaded, status) = connect(&stack, &Value::Null).await;
    assert_eq!(
        (status, reloaded.next().await),
        (json!("running"), first.clone())
    );
    reloaded
        .send(json!({"type": "CONNECT", "last_msg_id": first["id"]}))
        .await;
    assert_eq!(reloaded.expect("CONNECTED").await["session_id"], "s");
    reloaded.send(input("too soon")).await;
    assert_eq!(reloaded.expect("ERROR").await["reason"], "session_busy");
    release(&stack).await;
    let rest = [
        reloaded.expect("assistant").await,
        reloaded.expect("OUTPUT").await,
    ];
    let (mut late, status) = connect(&stack, &first["id"]).await;
    assert_eq!(status, "connected");
    assert_eq!([late.next().await, late.next().await], rest);
    let events = in_session(&stack, "s", "/events")
        .events()
        .await
        .rest()
        .await;
    assert_eq!(events[1..], rest);
}

#[tokio::test]
async fn a_result_that_was_delivered_is_not_taken_for_the_next_one() {
    let stack = Stack::with_agent("cat").await;
    say(&stack, "s", "old").await.ok();
    assert_eq!(begin(&stack).await.skip_to("OUTPUT").await["result"], "go");
}

#[tokio::test]
async fn interrupt_ends_the_turn_and_what_it_started() {
    let stack = Stack::with_agent("sleep 90 & echo $! > p; mv p pid; wait").await;
    let mut socket = begin(&stack).await;
    until("the agent begins", async || stack.disk().has("pid")).await;
    socket.send(json!({"type": "INTERRUPT"})).await;
    assert_eq!(socket.expect("ERROR").await["reason"], "turn_cancelled");
    child_ends(&stack).await;
}

#[tokio::test]
async fn an_idle_socket_is_pinged_and_kept() {
    let flags = [
        "--agent",
        WAITING_AGENT,
        "--ping-interval=200ms",
        "--input-idle-timeout=1s",
    ];
    let stack = Stack::with(&["--header-timeout=1s"], &flags).await;
    let mut socket = open(&stack).await;
    for _ in 0..8 {
        assert_eq!(socket.next().await, json!({"type": "PING"}));
    }
    socket.send(input("go")).await;
    until("the agent begins", async || stack.disk().has("begun")).await;
    socket.expect("PING").await;
    release(&stack).await;
    socket.skip_to("OUTPUT").await;
}

#[tokio::test]
async fn a_socket_goes_on_over_a_tunnel_cut() {
    let (stack, relay) = Stack::relayed(&[], &["--agent=wc -c"]).await;
    let mut socket = open(&stack).await;
    for _ in 0..2 {
        socket.send(input(&"x".repeat(3 * MB))).await;
        relay.cut();
        let result = socket.skip_to("OUTPUT").await["result"].take();
        assert_eq!(result, format!("{}\n", 3 * MB));
    }
}

#[tokio::test]
async fn a_token_in_the_query_opens_a_socket_that_ends_with_it() {
    let stack = Stack::with(&[], &["--agent=cat", "--ping-interval=200ms"]).await;
    let upgrade = || stack.anonymous().call(Method::GET, "/ws");
    assert_eq!(upgrade().socket().await.err().unwrap().status, 401);
    let reader = stack.frontend.token(&["--scope=files:read"]).await;
    assert_eq!(
        upgrade()
            .query("token", &reader)
            .socket()
            .await
            .err()
            .unwrap()
            .status,
        403
    );
    let token = stack.frontend.token(&["--ttl=4s"]).await;
    let mut socket = upgrade().query("token", &token).socket().await.unwrap();
    socket.expect("PING").await;
    in_time("the socket ends", async {
        while socket.message().await.is_some() {}
    })
    .await;
    stack
        .with_token(&token)
        .info()
        .await
        .error(401, "token_expired");
    assert!(!(stack.frontend.process.log() + &stack.executor.process.log()).contains(&token));
}

#[tokio::test]
async fn a_message_over_the_limit_is_told_the_limit() {
    let stack = Stack::with(&[], &["--agent=true", "--max-input-size=1MB"]).await;
    let mut socket = open(&stack).await;
    socket.send(input(&"x".repeat(8 * MB))).await;
    let error = socket.expect("ERROR").await;
    assert_eq!(error["message"], "the body is over the limit of 1MB");
    assert!(socket.message().await.is_none());
}

#[tokio::test]
async fn a_message_that_stalls_does_not_keep_the_memory_from_others() {
    let stack = Stack::with(&[], &["--agent=true", "--input-idle-timeout=2s"]).await;
    let mut socket = open(&stack).await;
    let start = Frame::message(vec![b' '; 200 * KB], OpCode::Data(Data::Text), false);
    socket.send_message(Message::Frame(start)).await;
    socket.send_message(Message::Ping("".into())).await;
    assert_eq!(socket.expect("ERROR").await["reason"], "incomplete_body");
    say(&stack, "s", &"x".repeat(MB)).await.ok();
}

#[tokio::test]
async fn an_idle_socket_keeps_no_large_message_and_loses_none_behind_it() {
    let stack = Stack::with_agent("true").await;
    stack.executor.process.cap_memory(200 * MB);
    let large = json!({"type": "CONNECT", "padding": "x".repeat(20 * MB)}).to_string();
    let mut sockets = Vec::new();
    for _ in 0..14 {
        let mut socket = open(&stack).await;
        socket.send_message(large.as_str()).await;
        socket
            .send(json!({"type": "CONNECT", "session_id": "behind"}))
            .await;
        socket.expect("CONNECTED").await;
        assert_eq!(socket.expect("CONNECTED").await["session_id"], "behind");
        sockets.push(socket);
    }
}
