//! The tunnel's life: waiting for it, losing it, and who may hold it.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_util::future::join_all;
use nix::sys::signal::{SIGCONT, SIGSTOP};
use serde_json::{Value, json};
use towline_tests::{Executor, Frontend, KB, MB, Stack, noise, until};

fn fields(join: &str) -> Value {
    let json = URL_SAFE_NO_PAD.decode(join.strip_prefix("towline1_").unwrap());
    serde_json::from_slice(&json.unwrap()).unwrap()
}

/// `join` with one field taken from `other`.
fn mixed(join: &str, field: &str, other: &str) -> String {
    let mut mixed = fields(join);
    mixed[field] = fields(other)[field].take();
    format!("towline1_{}", URL_SAFE_NO_PAD.encode(mixed.to_string()))
}

#[tokio::test]
async fn each_request_reaches_its_own_executor() {
    let frontend = Frontend::start(&[]).await;
    let sandboxes = join_all((0..4).map(async |_| {
        let instance = frontend.api().create().await;
        (Executor::join(&instance, &["--agent=pwd"]).await, instance)
    }))
    .await;
    for (executor, instance) in sandboxes.iter().cycle().take(12) {
        let answer = instance
            .input(json!({"prompt": "Where are you?"}))
            .await
            .ok();
        assert_eq!(
            answer["result"].as_str().unwrap().trim_end(),
            executor.workspace.root()
        );
    }
}

#[tokio::test]
async fn a_request_waits_for_an_executor_that_is_on_its_way() {
    let frontend = Frontend::start(&["--tunnel-wait=60s"]).await;
    let instance = frontend.api().create().await;
    let mut waiting = instance.info().begin().await;
    let executor = Executor::spawn(Executor::program(&instance.join));
    assert_eq!(
        waiting.reply().await.ok()["workspace"],
        executor.workspace.root()
    );
}

#[tokio::test]
async fn requests_that_wait_for_a_tunnel_all_succeed_the_moment_that_it_is_up() {
    let (stack, relay) = Stack::relayed(&["--tunnel-wait=60s"], &[]).await;
    relay.refuse();
    relay.cut();
    stack.becomes("disconnected").await;
    let mut waiting = join_all((0..50).map(|_| stack.info().begin())).await;
    relay.forward_to(&stack.frontend.tunnel);
    for request in &mut waiting {
        request.reply().await.ok();
    }
}

#[tokio::test]
async fn a_request_that_waited_in_vain_is_503_and_never_runs() {
    let (stack, relay) = Stack::relayed(&["--tunnel-wait=2s"], &[]).await;
    relay.refuse();
    relay.cut();
    stack.becomes("disconnected").await;
    stack.mkdir(&stack.path("a")).await.error(503, "no_tunnel");

    relay.forward_to(&stack.frontend.tunnel);
    stack.becomes("running").await;
    assert_eq!(
        stack.list(stack.disk().root()).await.ok()["items"],
        json!([])
    );
}

#[tokio::test]
async fn a_waiting_request_is_404_once_its_instance_is_deleted() {
    let frontend = Frontend::start(&["--tunnel-wait=1h"]).await;
    let instance = frontend.api().create().await;
    let mut waiting = instance.info().begin().await;
    instance.get().await.ok();
    instance.delete().await.ok();
    waiting.reply().await.error(404, "instance_not_found");
}

#[tokio::test]
async fn an_executor_dials_again_each_time_its_tunnel_is_cut() {
    let (stack, relay) = Stack::relayed(&[], &[]).await;
    for cuts in 1..=3 {
        relay.cut();
        until("the executor dials again", async || relay.dials() > cuts).await;
        stack.info().await.ok();
    }
}

#[tokio::test]
async fn a_restart_of_the_frontend_is_only_a_pause() {
    let mut stack = Stack::start().await;
    let path = stack.disk().write("a", "content");
    stack.frontend.stop().await;
    stack.frontend.start_again().await;
    stack.download(&path).await.holds(200, "content");
}

#[tokio::test]
async fn both_ends_give_up_a_tunnel_that_has_fallen_silent() {
    let (stack, relay) = Stack::relayed(&["--tunnel-timeout=1500ms"], &[]).await;
    relay.refuse();
    relay.black_hole();

    stack.info().await.error(502, "tunnel_lost");
    stack.becomes("disconnected").await;
    until("the executor dials again", async || relay.dials() > 1).await;

    relay.forward_to(&stack.frontend.tunnel);
    stack.info().await.ok();
}

#[tokio::test]
async fn an_idle_tunnel_stays_up() {
    let (stack, relay) = Stack::relayed(&["--tunnel-timeout=1500ms"], &["--agent=sleep 3.5"]).await;
    stack.input(json!({"prompt": "Take your time"})).await.ok();
    assert_eq!(relay.dials(), 1);
}

#[tokio::test]
async fn a_slow_busy_tunnel_stays_up() {
    let (stack, relay) = Stack::relayed(&["--tunnel-timeout=1500ms"], &[]).await;
    // At 128 KB/s, one stream's window holds a heartbeat back for longer than the timeout.
    relay.throttle(Duration::from_millis(125));
    let content = noise(384 * KB);
    let (up, down) = (stack.path("up"), stack.disk().write("down", &content));
    let upload = stack.put(&up, content.clone()).in_background();
    stack.download(&down).await.holds(200, &content);
    upload.await.ok();
    assert_eq!(relay.dials(), 1);
}

#[tokio::test]
async fn a_second_executor_replaces_the_first_which_exits_with_3() {
    let mut stack = Stack::start().await;
    let second = Executor::spawn(Executor::program(&stack.join));
    assert_eq!(stack.executor.process.exit_code().await, Some(3));
    stack.executor.process.logs("another executor").await;
    assert_eq!(
        stack.info().await.ok()["workspace"],
        second.workspace.root()
    );
    assert_eq!(stack.status().await, "running");
}

#[tokio::test]
async fn a_replaced_executor_that_missed_the_news_does_not_take_the_tunnel_back() {
    let (mut stack, relay) = Stack::relayed(&[], &[]).await;
    stack.executor.process.signal(SIGSTOP);
    relay.cut();
    stack.becomes("disconnected").await;
    let second = Executor::join(&stack, &[]).await;

    stack.executor.process.signal(SIGCONT);

    assert_eq!(stack.executor.process.exit_code().await, Some(3));
    assert_eq!(
        stack.info().await.ok()["workspace"],
        second.workspace.root()
    );
}

#[tokio::test]
async fn one_instances_secret_does_not_open_another() {
    let stack = Stack::start().await;
    let other = stack.api.create().await;
    let mut executor = Executor::spawn(Executor::program(&mixed(&stack.join, "key", &other.join)));
    let advice = executor.process.logs("refused").await;
    assert!(advice.contains("join string"), "{advice}");
    assert!(executor.process.is_running());
    assert_eq!(stack.info().await.ok()["workspace"], stack.disk().root());
    assert_eq!(other.status().await, "pending");
}

#[tokio::test]
async fn an_executor_trusts_only_the_authority_in_its_join_string() {
    let (frontend, other) = (Frontend::start(&[]).await, Frontend::start(&[]).await);
    let instance = frontend.api().create().await;
    let join = mixed(&instance.join, "ca", &other.api().create().await.join);
    let mut executor = Executor::spawn(Executor::program(&join));
    let advice = executor.process.logs("certificate").await;
    assert!(advice.contains("join string"), "{advice}");
    assert!(executor.process.is_running());
    assert_eq!(instance.status().await, "pending");
}

#[tokio::test]
async fn nothing_crosses_the_network_in_the_clear() {
    let (stack, relay) = Stack::relayed(&[], &[]).await;
    let (path, content) = (stack.path("a"), "plain-content".repeat(1000));
    stack.put(&path, content.clone()).await.ok();
    stack.download(&path).await.holds(200, &content);

    let carried = relay.carried();
    assert!((2 * content.len()..MB).contains(&carried.len()));
    let carried = String::from_utf8_lossy(&carried);
    for plain in [
        "plain-content",
        "HTTP/1.1",
        &stack.id,
        fields(&stack.join)["key"].as_str().unwrap(),
    ] {
        assert!(!carried.contains(plain), "{plain} was readable");
    }
}

#[tokio::test]
async fn the_frontend_shows_a_join_string_once_and_keeps_no_copy() {
    let stack = Stack::start().await;
    let secret = fields(&stack.join)["key"].take();
    let state = &stack.frontend.state;
    let mut places: Vec<_> = state.files().iter().map(|file| state.text(file)).collect();
    places.push(stack.get().await.ok().to_string());
    places.push(stack.api.get("/api/agent").await.ok().to_string());
    for place in places {
        assert!(!place.contains(secret.as_str().unwrap()) && !place.contains(&stack.join));
    }
}
