//! What holds for every request: the envelope, trace IDs and the logs.

use reqwest::Method;
use serde_json::json;
use towline_tests::{Exchange, Frontend, Stack, data_url, noise};

#[tokio::test]
async fn healthz_needs_no_token() {
    let frontend = Frontend::start(&[]).await;
    assert_eq!(frontend.api().anonymous().get("/healthz").await.status, 200);
}

#[tokio::test]
async fn unknown_routes_and_methods_get_the_error_envelope() {
    let stack = Stack::start().await;
    for call in [
        stack.api.get("/nothing"),
        stack.call(Method::GET, "/files/nothing"),
    ] {
        call.await.error(404, "route_not_found");
    }
    for call in [
        stack.api.call(Method::PATCH, "/api/agent"),
        stack.call(Method::GET, "/files/mkdir"),
    ] {
        call.await.error(405, "method_not_allowed");
    }
}

#[tokio::test]
async fn a_trace_id_is_returned_and_logged_by_both_daemons() {
    let stack = Stack::start().await;
    let given = "t".repeat(128);
    let reply = stack.info().header("x-trace-id", &given).await;
    assert_eq!(reply.header("x-trace-id"), Some(&*given));
    let made = stack.download(&stack.path("absent")).await;
    for id in [&given, made.header("x-trace-id").unwrap()] {
        stack.frontend.process.logs(id).await;
        stack.executor.process.logs(id).await;
    }
}

#[tokio::test]
async fn a_trace_id_is_made_when_it_is_absent_or_too_long() {
    let frontend = Frontend::start(&[]).await;
    let refused = || frontend.api().anonymous().get("/api/agent");
    let replies = [
        refused().await,
        refused().await,
        refused().header("x-trace-id", &"t".repeat(129)).await,
    ];
    let ids = replies
        .each_ref()
        .map(|reply| reply.header("x-trace-id").unwrap());
    assert!(
        ids.iter().all(|id| (1..=128).contains(&id.len())),
        "{ids:?}"
    );
    assert_ne!(ids[0], ids[1]);
}

#[tokio::test]
async fn one_audit_line_says_who_did_what_to_which_instance() {
    let mut stack = Stack::start().await;
    let path = stack.path("a");
    stack
        .put(&path, noise(123_457))
        .header("x-trace-id", "going-up")
        .await
        .ok();
    stack
        .download(&path)
        .header("x-trace-id", "coming-down")
        .await;
    stack.frontend.stop().await;

    let log = stack.frontend.process.log();
    for (trace, action) in [("going-up", "upload"), ("coming-down", "download")] {
        let lines: Vec<_> = log.lines().filter(|line| line.contains(trace)).collect();
        assert_eq!(lines.len(), 1, "{lines:?}");
        for fact in ["default", &stack.id, action, "=123457", "=200"] {
            assert!(lines[0].contains(fact), "no {fact} in {}", lines[0]);
        }
    }
}

#[tokio::test]
async fn no_log_holds_a_token_a_join_string_a_prompt_or_content() {
    let mut stack = Stack::with(
        &["--log-level=debug"],
        &["--log-level=debug", "--agent=cat"],
    )
    .await;
    let (path, token) = (stack.path("a"), stack.api.token().to_owned());
    stack.upload(&path, "private-content").await.ok();
    stack
        .anonymous()
        .download(&path)
        .query("token", &token)
        .await
        .holds(200, "private-content");
    stack.anonymous().list(&path).query("token", &token).await;
    let file = json!({"name": "b", "data": data_url("text/plain", "private-content")});
    stack
        .input(json!({"prompt": "private-prompt", "files": [file]}))
        .await
        .ok();
    stack
        .input(json!({"prompt": "hi", "files": "private-content"}))
        .await;
    stack.executor.process.stop().await;
    stack.frontend.stop().await;

    let logs: String = stack.frontend.processes().map(|node| node.log()).collect();
    let logs = logs + &stack.executor.process.log();
    assert!(logs.contains(&stack.id));
    let signature = token.rsplit('.').next().unwrap();
    for secret in [signature, &stack.join, "private-prompt", "private-content"] {
        assert!(!logs.contains(secret), "a log holds {secret}");
    }
}

#[tokio::test]
async fn a_connection_serves_one_request_after_another() {
    let stack = Stack::start().await;
    let path = stack.disk().write("a", "content");
    let mut connection = stack.download(&stack.path("absent")).begin().await;
    connection.reply().await.error(404, "path_not_found");
    let url = stack
        .download(&path)
        .query("token", stack.api.token())
        .url();
    let request = format!("GET {url} HTTP/1.1\r\nhost: localhost\r\n\r\n");
    connection.write(request.repeat(3).as_bytes()).await;
    for _ in 0..3 {
        connection.reply().await.holds(200, "content");
    }
}

#[tokio::test]
async fn a_caller_that_never_finishes_its_head_is_dropped() {
    let frontend = Frontend::start(&["--header-timeout=200ms"]).await;
    let mut silent = Exchange::connect(&frontend.api()).await;
    let mut slow = Exchange::connect(&frontend.api()).await;
    slow.write(b"GET /healthz HTTP/1.1\r\nhost: loc").await;
    silent.closed().await;
    slow.closed().await;
}
