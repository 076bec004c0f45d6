//! The gateway when the tunnel or the frontend goes away.

use nix::sys::signal::Signal;
use reqwest::Method;
use russh::ChannelMsg;
use serde_json::json;
use tokio::net::TcpStream;
use towline_tests::{Frontend, MB, Relay, Stack, noise, until};

use super::{Outside, Scene, variables};

#[tokio::test]
async fn a_connection_loses_nothing_in_a_cut_and_one_made_meanwhile_waits() {
    let (outside, relay) = (Outside::start().await, Relay::start().await);
    let frontend = outside.frontend(&["--advertise", relay.address()]).await;
    relay.forward_to(&frontend.tunnel);
    let (stack, gateway) = (
        Stack::on(frontend, |program, _| program).await,
        outside.everything(),
    );
    let scene = Scene::on(stack, outside, gateway).await;

    let ((mut near, mut far), content) = (scene.connect().await, noise(3 * MB));
    let receive = async {
        let mut received = Vec::new();
        for _ in 0..3 {
            received.extend(near.take(MB).await);
            relay.cut();
        }
        received
    };
    assert!(tokio::join!(far.send(&content), receive).1 == content);
    near.talks_with(&mut far).await;

    relay.refuse();
    relay.cut();
    let mut waiting = scene.dial("LLM_URL").await;
    waiting.request("GET /", "").await;
    relay.forward_to(&scene.stack.frontend.tunnel);
    scene.outside.answer().await;
    waiting.reply().await.holds(200, "fine");
}

#[tokio::test]
async fn the_same_addresses_work_after_the_frontend_restarts() {
    // The gateway must not make it wait out its grace.
    let flags = [
        "--shutdown-grace=1h",
        "--tunnel-timeout=3s",
        "--tunnel-wait=3s",
    ];
    let mut scene = Scene::start(&flags).await;
    let (mut near, mut far) = scene.connect().await;
    scene.stack.frontend.stop().await;
    far.ends().await;
    let mut waiting = scene.dial("LLM_URL").await;
    waiting.request("GET /", "").await;
    scene.stack.frontend.start_again().await;
    scene.outside.answer().await;
    waiting.reply().await.holds(200, "fine");
    near.ends().await;
    assert_eq!(variables(&scene.stack).await, scene.variables);
}

#[tokio::test]
async fn work_that_is_saving_at_a_stop_still_has_its_gateway() {
    let mut scene = Scene::start(&[]).await;
    let saver = "trap '' TERM; touch began; until [ -e done ]; do sleep 0.05; done";
    let start = scene.stack.call(Method::POST, "/processes");
    start.json(json!({"command": saver})).await.json(200);
    let executor = &mut scene.stack.executor;
    until("it has begun", async || executor.workspace.has("began")).await;
    executor.process.signal(Signal::SIGTERM);
    executor.process.logs("stopping").await;
    for _ in 0..5 {
        let mut late = scene.dial("LLM_URL").await;
        late.request("GET /", "").await;
        scene.outside.answer().await;
        late.reply().await.holds(200, "fine");
    }
    scene.stack.executor.workspace.write("done", "");
    assert_eq!(scene.stack.executor.process.exit_code().await, Some(0));
}

#[tokio::test]
async fn a_frontend_that_is_stopping_lets_an_answer_finish() {
    let mut scene = Scene::start(&["--shutdown-grace=1h"]).await;
    let mut near = scene.dial("LLM_URL").await;
    near.request("GET /", "").await;
    let mut far = scene.outside.accept().await;
    far.head().await;
    for process in scene.stack.frontend.processes() {
        process.signal(Signal::SIGTERM);
        process.logs("stopping").await;
    }
    // Time in which one that did not wait would close the tunnel.
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    far.say_fine().await;
    near.reply().await.holds(200, "fine");
    for process in scene.stack.frontend.processes() {
        assert_eq!(process.exit_code().await, Some(0));
    }
}

#[tokio::test]
async fn a_frontend_that_is_stopping_leaves_new_requests_to_the_next() {
    let mut scene = Scene::start(&["--shutdown-grace=1h"]).await;
    let (mut kept, mut slow) = (scene.dial("LLM_URL").await, scene.dial("LLM_URL").await);
    kept.request("GET /", "").await;
    scene.outside.answer().await;
    kept.reply().await.holds(200, "fine");
    slow.request("GET /", "").await;
    let mut far = scene.outside.accept().await;
    far.head().await;
    for process in scene.stack.frontend.processes() {
        process.signal(Signal::SIGTERM);
    }
    kept.ends().await;
    let mut late = scene.dial("LLM_URL").await;
    late.request("GET /late", "").await;
    far.say_fine().await;
    slow.reply().await.holds(200, "fine");
    for process in scene.stack.frontend.processes() {
        assert_eq!(process.exit_code().await, Some(0));
    }
    scene.stack.frontend.start_again().await;
    assert!(scene.outside.answer().await.starts_with("GET /v1/late "));
    late.reply().await.holds(200, "fine");
}

#[tokio::test]
async fn a_frontend_that_is_stopping_keeps_the_gateway_for_a_command_on_ssh() {
    let rules = "[services.llm]\nurl = 'http://127.0.0.1:PORT'\nenv = { LLM_URL = '{url}' }";
    let outside = Outside::with(rules).await;
    let frontend = Frontend::alone(&["--shutdown-grace=1h", &outside.flag()]).await;
    let stack = Stack::on(frontend, |program, _| program).await;
    let mut scene = Scene::on(stack, outside, json!({"services": ["llm"]})).await;
    let client = crate::ssh::library::log_in(&scene.stack).await;
    let mut command = client.channel_open_session().await.unwrap();
    command.exec(true, "cat").await.unwrap();
    command.data(&b"started"[..]).await.unwrap();
    while !matches!(command.wait().await.unwrap(), ChannelMsg::Data { .. }) {}
    let address = scene.stack.frontend.address().to_owned();
    let mut kept = scene.dial("LLM_URL").await;
    scene.stack.frontend.process.signal(Signal::SIGTERM);
    let is_closed = async || TcpStream::connect(&address).await.is_err();
    until("it takes no more callers", is_closed).await;
    for _ in 0..2 {
        kept.request("GET /", "").await;
        scene.outside.answer().await;
        kept.reply().await.holds(200, "fine");
    }
    command.eof().await.unwrap();
    assert_eq!(scene.stack.frontend.process.exit_code().await, Some(0));
}
