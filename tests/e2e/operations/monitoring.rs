//! Readiness, metrics and the OpenAPI document.

use nix::sys::signal::SIGTERM;
use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{Api, Executor, Folder, Frontend, MB, Process, Program, Stack, noise, until};

pub(crate) const MONITORED: &[&str] = &["--metrics-listen=127.0.0.1:0", "--shutdown-grace=1h"];

pub(crate) fn monitor(process: &Process) -> Api {
    let ready: Value = process.stdout().parse().unwrap();
    Api::at(&format!("http://{}", ready["metrics"].as_str().unwrap()))
}

async fn scrape(api: &Api) -> String {
    let reply = api.get("/metrics").await;
    assert_eq!(reply.status, 200, "{reply:?}");
    String::from_utf8(reply.body.into()).unwrap()
}

pub(crate) async fn reports(api: &Api, sample: &str) {
    let is_there = async || scrape(api).await.lines().any(|line| line == sample);
    until(sample, is_there).await;
}

#[tokio::test]
async fn readiness_ends_when_draining_begins() {
    let mut stack = Stack::with(MONITORED, &[]).await;
    let holder = monitor(stack.frontend.holder());
    let monitor = monitor(&stack.frontend.process);
    stack.api.anonymous().get("/readyz").await.ok();
    monitor.get("/readyz").await.ok();
    let mut upload = stack.half_of(stack.put(&stack.path("a"), noise(MB))).await;
    reports(&holder, "towline_open_streams 1").await;
    stack.frontend.process.signal(SIGTERM);
    stack.frontend.process.logs("stopping").await;
    monitor.get("/readyz").await.error(503, "stopping");
    monitor.get("/healthz").await.ok();
    upload.finish().await.ok();
    assert_eq!(stack.frontend.process.exit_code().await, Some(0));
}

#[tokio::test]
async fn metrics_need_the_operator_except_on_their_own_listener() {
    let frontend = Frontend::start(MONITORED).await;
    let (api, instance) = (frontend.api(), frontend.api().create().await);
    let anonymous = api.anonymous().get("/metrics").await;
    anonymous.error(401, "missing_token");
    let confined = ["--tenant=0", "--instance", &instance.id];
    for caller in [api, frontend.caller(&confined).await] {
        let refusal = caller.get("/metrics").await;
        refusal.error(403, "insufficient_scope");
    }
    let scraper = frontend.caller(&["--tenant=0", "--scope", ""]).await;
    reports(&scraper, "towline_tunnels 0").await;
    let listing = scraper.get("/api/agent").await;
    listing.error(403, "insufficient_scope");

    let monitor = monitor(&frontend.process);
    reports(&monitor, "towline_tunnels 0").await;
    let elsewhere = monitor.get("/api/agent").await;
    elsewhere.error(404, "route_not_found");
    let posted = monitor.post("/metrics").await;
    posted.error(405, "method_not_allowed");
}

#[tokio::test]
async fn metrics_count_by_route_and_hold_no_text_of_a_callers() {
    let stack = Stack::with(MONITORED, &[]).await;
    let holder = monitor(stack.frontend.holder());
    let monitor = monitor(&stack.frontend.process);
    stack.put(&stack.path("zebra"), noise(1000)).await.ok();
    assert_eq!(stack.download(&stack.path("zebra")).await.status, 200);
    assert_eq!(stack.api.get("/zebra").await.status, 404);
    let odd = Method::from_bytes(b"zebra").unwrap();
    assert_eq!(stack.call(odd, "/ports/0/zebra").await.status, 400);
    let other = stack.api.create().await;
    other.rotate().await.ok();
    let refused = Executor::spawn(Executor::program(&other.join));
    stack.frontend.holder().logs("tunnel refused").await;
    drop(refused);

    let upload = r#"method="PUT",route="/api/agent/{id}/files/upload""#;
    let download = r#"method="GET",route="/api/agent/{id}/files/download""#;
    for sample in [
        &format!(r#"towline_requests_total{{{upload},status="200"}} 1"#),
        &format!("towline_request_duration_seconds_count{{{upload}}} 1"),
        &format!("towline_received_bytes_total{{{upload}}} 1000"),
        &format!("towline_sent_bytes_total{{{download}}} 1000"),
        r#"towline_requests_total{method="ANY",route="unmatched",status="404"} 1"#,
    ] {
        reports(&monitor, sample).await;
    }
    for sample in [
        "towline_tunnels 1",
        "towline_tunnel_connects_total 1",
        "towline_open_streams 0",
    ] {
        reports(&holder, sample).await;
    }
    let page = scrape(&monitor).await + &scrape(&holder).await;
    let refusals = r#"towline_tunnel_refusals_total{reason="invalid_join"}"#;
    assert!(page.contains(refusals), "{page}");
    assert!(page.contains("towline_build_info{version="), "{page}");
    assert!(
        !page.contains("zebra") && !page.contains(&stack.id),
        "{page}"
    );
}

#[tokio::test]
async fn every_documented_operation_is_served_and_guarded_as_it_says() {
    let frontend = Frontend::start(&[]).await;
    let anonymous = frontend.api().anonymous();
    let powerless = frontend.caller(&["--scope", ""]).await;
    let document = anonymous.get("/openapi.json").await.ok();
    let upload = &document["paths"]["/api/agent/{id}/files/upload"]["put"];
    assert_eq!(upload["security"][0], json!({"bearer": ["files:write"]}));
    for (path, item) in document["paths"].as_object().unwrap() {
        let path = path.replace(['{', '}'], "");
        let operations = item.as_object().unwrap().iter();
        for (method, operation) in operations.filter(|(key, _)| *key != "parameters") {
            let method: Method = method.to_uppercase().parse().unwrap();
            if operation["operationId"] == "open_tunnel" {
                // It takes a join string's secret in place of a token.
                continue;
            }
            let security = &operation["security"][0];
            let status = anonymous.call(method.clone(), &path).await.status;
            let expected = if security.is_null() { 200 } else { 401 };
            assert_eq!(status, expected, "{method} {path}");
            if security["bearer"][0].is_string() {
                let status = powerless.call(method.clone(), &path).await.status;
                assert_eq!(status, 403, "{method} {path}");
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs Python with openapi-spec-validator and prometheus-client"]
async fn real_validators_accept_the_document_the_answers_and_the_metrics() {
    let stack = Stack::with_agent("cat").await;
    let (api, file) = (&stack.api, stack.path("a"));
    let get = |route: &str| stack.call(Method::GET, route);
    let post = |route: &str| stack.call(Method::POST, route);
    let command = json!({"command": "echo hi"});
    let started = post("/processes").json(command.clone()).await.ok();
    let process = format!("/processes/{}", started["process_id"].as_str().unwrap());
    let input =
        json!({"prompt": "hi", "session_id": "s", "files": [{"name": "a", "data": "aGk="}]});
    let calls = [
        ("get_readiness", api.get("/readyz")),
        ("create_instance", api.post("/api/agent")),
        ("list_instances", api.get("/api/agent?limit=1")),
        ("renew_instance", post("/renew?ttl=1h")),
        ("create_join_key", api.post("/api/join-keys")),
        ("list_join_keys", api.get("/api/join-keys")),
        ("list_ssh_keys", api.get("/api/ssh-keys")),
        ("get_instance", stack.get()),
        ("upload", stack.put(&file, "hi")),
        ("upload_form", stack.upload(&file, "hi")),
        ("make_directory", stack.mkdir(&stack.path("d"))),
        ("list_files", stack.list(stack.disk().root())),
        ("download", stack.download(&stack.path("absent"))),
        ("send_input", stack.input(input.clone())),
        ("list_sessions", get("/sessions")),
        ("get_session", get("/sessions/s")),
        (
            "send_input",
            stack.input(input).header("prefer", "respond-async"),
        ),
        ("cancel_turn", post("/sessions/s/cancel")),
        ("get_agent_info", stack.info()),
        ("get_agent_health", get("/health")),
        ("run_command", post("/exec").json(command)),
        ("list_processes", get("/processes")),
        ("get_process", get(&process)),
        ("read_output", get(&format!("{process}/output"))),
        ("signal_process", post(&format!("{process}/signal"))),
        ("delete_process", stack.call(Method::DELETE, &process)),
        ("rotate_instance", stack.rotate()),
        ("delete_instance", stack.delete()),
    ];
    let mut answers = vec![json!(["start_process", 200, started])];
    for (operation, call) in calls {
        let reply = call.await;
        assert_eq!(reply.status >= 400, operation == "download", "{reply:?}");
        answers.push(json!([operation, reply.status, reply.json(reply.status)]));
    }
    let (files, operator) = (
        Folder::empty(),
        stack.frontend.caller(&["--tenant=0"]).await,
    );
    let validate = Program::system("python3").args(&[
        concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/clients/validate.py"),
        &files.write("openapi.json", api.get("/openapi.json").await.body),
        &files.write("answers.json", Value::from(answers).to_string()),
        &files.write("metrics.txt", scrape(&operator).await),
    ]);
    assert!(validate.output().await.contains("towline_requests"));
}
