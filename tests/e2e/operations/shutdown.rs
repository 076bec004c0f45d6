//! SIGTERM: work under way gets its grace, and nothing is left behind.

use nix::sys::signal::{SIGINT, SIGTERM};
use serde_json::json;
use towline_tests::{Exchange, Executor, Folder, Frontend, MB, Process, Stack, noise, until};

use crate::agent::input::{WAITING_AGENT, begin_turn};
use crate::process::exec::child_ends;

/// So long that a daemon that waits for it fails the test.
const ENDLESS_GRACE: &[&str] = &["--shutdown-grace=1h"];

type Daemon = fn(&mut Stack) -> &mut Process;
const FRONTEND: Daemon = |stack| &mut stack.frontend.process;
const EXECUTOR: Daemon = |stack| &mut stack.executor.process;

async fn begin_stopping(daemon: &mut Process) {
    daemon.signal(SIGTERM);
    daemon.logs("stopping").await;
}

async fn half_an_upload(stack: &Stack) -> Exchange {
    let path = stack.disk().write("a", "old");
    stack.half_of(stack.put(&path, noise(4 * MB))).await
}

#[tokio::test]
async fn an_idle_daemon_stops_without_waiting_for_idle_connections() {
    for (daemon, signal) in [
        (FRONTEND, SIGTERM),
        (EXECUTOR, SIGTERM),
        (FRONTEND, SIGINT),
        (EXECUTOR, SIGINT),
    ] {
        let mut stack = Stack::with(ENDLESS_GRACE, ENDLESS_GRACE).await;
        let mut kept_alive = stack.info().begin().await;
        kept_alive.reply().await.ok();
        daemon(&mut stack).signal(signal);
        assert_eq!(daemon(&mut stack).exit_code().await, Some(0));
    }
}

#[tokio::test]
async fn an_upload_under_way_finishes_first() {
    for daemon in [FRONTEND, EXECUTOR] {
        let mut stack = Stack::with(ENDLESS_GRACE, ENDLESS_GRACE).await;
        let mut upload = half_an_upload(&stack).await;
        begin_stopping(daemon(&mut stack)).await;
        upload.finish().await.ok();
        assert_eq!(daemon(&mut stack).exit_code().await, Some(0));
        assert_eq!(stack.disk().read("a").len(), 4 * MB);
    }
}

#[tokio::test]
async fn a_download_under_way_finishes_first() {
    for daemon in [FRONTEND, EXECUTOR] {
        let mut stack = Stack::with(ENDLESS_GRACE, ENDLESS_GRACE).await;
        let download = stack
            .download(&stack.disk().sparse("a", 48 * MB))
            .stream()
            .await;
        begin_stopping(daemon(&mut stack)).await;
        assert_eq!(download.bytes().await.unwrap().len(), 48 * MB);
        assert_eq!(daemon(&mut stack).exit_code().await, Some(0));
    }
}

#[tokio::test]
async fn a_turn_under_way_finishes_first() {
    let mut stack = Stack::with(&[], &[ENDLESS_GRACE[0], "--agent", WAITING_AGENT]).await;
    let mut turn = begin_turn(&stack).await;
    begin_stopping(&mut stack.executor.process).await;
    std::fs::remove_file(stack.path("begun")).unwrap();
    assert_eq!(turn.reply().await.ok()["result"], "done");
    assert_eq!(stack.executor.process.exit_code().await, Some(0));
}

#[tokio::test]
async fn an_upload_that_outlasts_the_grace_keeps_the_old_file() {
    for daemon in [FRONTEND, EXECUTOR] {
        let grace = ["--shutdown-grace=100ms"];
        let mut stack = Stack::with(&grace, &grace).await;
        let _stalled = half_an_upload(&stack).await;
        daemon(&mut stack).stop().await;
        assert_eq!(stack.disk().files(), ["a"]);
        assert_eq!(stack.disk().text("a"), "old");
    }
}

#[tokio::test]
async fn a_turn_that_outlasts_the_grace_ends_with_all_that_it_started() {
    let agent = "--agent=sleep 90 & echo $! > pid; touch begun; wait";
    let mut stack = Stack::with(&[], &[agent, "--shutdown-grace=100ms"]).await;
    let turn = stack.input(json!({"prompt": "hello"})).in_background();
    until("the agent begins", async || stack.disk().has("begun")).await;
    stack.executor.process.stop().await;
    assert_eq!(turn.await.status, 502);
    child_ends(&stack).await;
}

#[tokio::test]
async fn an_executor_that_is_dialling_stops_too() {
    let mut stack = Stack::with(&[], ENDLESS_GRACE).await;
    stack.frontend.kill().await;
    stack.executor.process.logs("cannot reach").await;
    stack.executor.process.stop().await;
}

#[tokio::test]
async fn a_frontend_that_has_turned_unready_serves_on_through_its_delay() {
    let mut stack = Stack::with(&["--shutdown-delay=1h"], &[]).await;
    assert!(!stack.info().await.headers.contains_key("connection"));
    begin_stopping(FRONTEND(&mut stack)).await;
    until("it is unready", async || {
        stack.api.get("/readyz").await.status == 503
    })
    .await;
    stack.put(&stack.path("a"), "new").await.ok();
    assert_eq!(stack.disk().text("a"), "new");
    assert_eq!(stack.info().await.headers["connection"], "close");
}

#[tokio::test]
async fn a_log_that_no_one_reads_does_not_keep_a_daemon_from_stopping() {
    let frontend = Frontend::start(&[]).await;
    let (instance, folder) = (frontend.api().create().await, Folder::empty());
    let unread = format!("exec 2<>'{}'", folder.fifo("log"));
    let mut executor = Executor::spawn(Executor::program(&instance.join).after(&unread));
    instance.becomes("running").await;
    // A line for each, and more than a pipe holds.
    for _ in 0..1000 {
        instance.info().await.ok();
    }
    executor.process.stop().await;
}
