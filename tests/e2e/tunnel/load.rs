//! Many requests on one tunnel.

use futures_util::future::{join, join_all, select};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SIGCONT, SIGSTOP};
use reqwest::Method;
use serde_json::json;
use towline_tests::{MB, Stack, in_time, noise};

use crate::operations::monitoring::{MONITORED, monitor, reports};

#[tokio::test]
async fn two_thousand_requests_at_once_all_succeed() {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let flags = [MONITORED, &["--tunnel-wait=60s", "--tunnel-timeout=60s"]].concat();
    let mut stack = Stack::with(&flags, &[]).await;
    let content = noise(4000);
    let path = stack.disk().write("a", &content);

    // With the executor paused, no request ends, so they take every stream and the rest queue.
    stack.executor.process.signal(SIGSTOP);
    let mut waiting = Vec::new();
    for start in 0..2000 {
        let download = stack
            .download(&path)
            .header("range", &format!("bytes={start}-"));
        waiting.push(download.begin().await);
    }
    reports(
        &monitor(stack.frontend.holder()),
        "towline_open_streams 512",
    )
    .await;
    stack.executor.process.signal(SIGCONT);

    for (start, download) in waiting.iter_mut().enumerate() {
        download.reply().await.holds(206, &content[start..]);
    }
}

#[tokio::test]
async fn forty_stalled_downloads_stall_nothing_else() {
    let stack = Stack::with_agent("cat").await;
    let big = stack.disk().sparse("big", 1024 * MB);
    let mut stalled = join_all((0..40).map(|_| stack.download(&big).stream())).await;

    // Streams take turns, so the forty have filled their buffers long before these rounds end.
    let (path, content) = (stack.path("a"), noise(2 * MB));
    for _ in 0..16 {
        stack.put(&path, content.clone()).await.ok();
        stack.download(&path).await.holds(200, &content);
        stack.list(&path).await.ok();
        stack.input(serde_json::json!({"prompt": "hi"})).await.ok();
    }

    let mut received = 0;
    while received < 48 * MB {
        let chunk = in_time("a stalled download resumes", stalled[0].chunk()).await;
        received += chunk.unwrap().unwrap().len();
    }
}

#[tokio::test]
async fn two_way_load_on_128_streams_does_not_hang() {
    let stack = Stack::start().await;
    let content = noise(2 * MB);
    let source = stack.disk().write("source", &content);
    let begin = |number| {
        stack
            .put(&stack.path(&format!("up/{number}")), content.clone())
            .begin()
    };
    let uploads = join_all((0..64).map(begin)).await;

    let up = uploads
        .into_iter()
        .map(async |mut upload| upload.finish().await.ok());
    let down = (0..64).map(async |_| stack.download(&source).await.holds(200, &content));
    join(join_all(up), join_all(down)).await;

    for number in 0..64 {
        assert!(stack.disk().read(&format!("up/{number}")) == content);
    }
}

/// A stack with a cap of two streams, and the unread downloads that hold both.
async fn with_full_tunnel(flags: &[&str]) -> (Stack, Vec<reqwest::Response>) {
    let stack = Stack::with(&[&["--max-streams=2"], flags].concat(), &[]).await;
    let big = stack.disk().sparse("big", 1024 * MB);
    let busy = join_all((0..2).map(|_| stack.download(&big).stream())).await;
    assert!(busy.iter().all(|download| download.status() == 200));
    (stack, busy)
}

#[tokio::test]
async fn a_request_past_the_stream_cap_waits_its_turn_and_then_gets_503() {
    // A waiting request counts against its tenant's quota, which has room for one more. So once
    // either of two is refused for the quota, the other is known to be waiting in the frontend.
    let (stack, busy) = with_full_tunnel(&["--tunnel-wait=1h", "--max-tenant-streams=3"]).await;
    let mkdir = || stack.mkdir(&stack.path("served")).into_future();
    let (over_quota, waiting) = select(mkdir(), mkdir()).await.factor_first();
    over_quota.error(429, "stream_quota");
    assert!(!stack.disk().has("served"));
    drop(busy);
    waiting.await.ok();
    assert!(stack.disk().has("served"));

    let (stack, busy) = with_full_tunnel(&["--tunnel-wait=2s"]).await;
    let refused = stack.mkdir(&stack.path("refused")).await;
    refused.error(503, "no_free_stream");
    drop(busy);
    stack.mkdir(&stack.path("served")).await.ok();
    assert!(stack.disk().has("served") && !stack.disk().has("refused"));
}

#[tokio::test]
async fn idle_streams_to_a_port_leave_room_for_every_other_kind() {
    let stack = Stack::with(&["--tunnel-wait=1h"], &["--agent", "cat"]).await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let path = format!("/ports/{}/", listener.local_addr().unwrap().port());
    let (mut callers, mut unanswered) = (Vec::new(), Vec::new());
    for count in 0..600 {
        callers.push(stack.call(Method::GET, &path).begin().await);
        if count < 512 {
            unanswered.push(in_time("a request", listener.accept()).await.unwrap());
        }
    }
    stack.put(&stack.path("a"), "file").await.ok();
    stack.call(Method::GET, "/health").await.ok();
    let exec = stack.call(Method::POST, "/exec");
    let ran = exec.json(json!({"command": "echo ran"})).await;
    assert_eq!(ran.ok()["stdout"], "ran\n");
    let input = stack.call(Method::POST, "/input");
    assert_eq!(
        input.json(json!({"prompt": "hi"})).await.ok()["result"],
        "hi"
    );
}
