//! What the `Process` service does that E2B's SDKs have no call for, and its refusals of malformed calls.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::{Method, Response};
use serde_json::{Value, json};
use towline_tests::e2b::{STREAM, envelope, shell, take_message};
use towline_tests::{Call, MB, Stack, in_time, until};

use super::{Connected, Door, LISTEN};

struct Service {
    stack: Stack,
    sandbox: Connected,
}

struct Messages(Response, Vec<u8>);

impl Service {
    async fn start() -> Self {
        let frontend = towline_tests::Frontend::start(&[LISTEN]).await;
        // Commands start at home.
        let stack = Stack::on(frontend, |program, disk| {
            program.under(&["env", &format!("HOME={}", disk.root())])
        })
        .await;
        let door = Door::of(&stack.frontend).await;
        let sandbox = door.connect(stack.api.token(), &stack.id).await;
        Self { stack, sandbox }
    }

    fn call(&self, method: &str) -> Call {
        self.sandbox
            .call(&format!("POST /process.Process/{method}"))
    }

    fn stream(&self, method: &str, body: Vec<u8>) -> Call {
        self.call(method).header("content-type", STREAM).body(body)
    }

    /// Returns after the first event, with the process's ID.
    async fn open(&self, method: &str, message: Value) -> (Messages, Value) {
        let call = self.stream(method, envelope(0, &message.to_string()));
        let mut messages = Messages::of(call.header("keepalive-ping-interval", "1")).await;
        let pid = messages.next().await["event"]["start"]["pid"].take();
        assert!(pid.is_u64());
        (messages, pid)
    }
}

impl Messages {
    async fn of(call: Call) -> Self {
        let response = call.stream().await;
        assert_eq!(response.status(), 200);
        assert_eq!(response.headers()["content-type"], STREAM);
        Self(response, Vec::new())
    }

    async fn next(&mut self) -> Value {
        loop {
            if let Some(message) = take_message(&mut self.1) {
                return message;
            }
            let chunk = in_time("a message comes", self.0.chunk()).await.unwrap();
            self.1.extend(chunk.expect("the stream has a last message"));
        }
    }

    /// The rest of standard output, and the `end` event.
    async fn rest(mut self) -> (Vec<u8>, Value) {
        let mut stdout = Vec::new();
        loop {
            let message = self.next().await;
            let event = message.get("event").unwrap_or_else(|| panic!("{message}"));
            if let Some(data) = event["data"]["stdout"].as_str() {
                stdout.extend(STANDARD.decode(data).unwrap());
            } else if let Some(end) = event.get("end") {
                assert_eq!(self.next().await, json!({"last": {}}));
                return (stdout, end.clone());
            }
        }
    }
}

#[tokio::test]
async fn a_tag_names_a_process_that_towlines_own_routes_also_see() {
    let service = Service::start().await;
    let config = json!({"cmd": "cat", "args": [], "envs": {"config": "\"config\":"}});
    let start = json!({"process": config, "tag": "\"config\":"});
    let (mut first, pid) = service.open("Start", start).await;
    let own = service.stack.call(Method::POST, "/processes");
    own.json(json!({"command": "cat"})).await.ok();
    assert_eq!(
        service.call("List").json(json!({})).await.ok(),
        json!({"processes": [{"pid": pid, "config": config, "tag": "\"config\":"}]})
    );
    let listed = service.stack.call(Method::GET, "/processes").await.ok();
    assert_eq!(listed["processes"][0]["command"], json!(["cat"]));

    let process = json!({"tag": "\"config\":"});
    let (second, same) = service.open("Connect", json!({"process": process})).await;
    assert_eq!(same, pid);
    assert_eq!(first.next().await, json!({"event": {"keepalive": {}}}));
    let input = json!({"process": process, "input": {"stdin": "YQ"}});
    assert_eq!(service.call("SendInput").json(input).await.ok(), json!({}));
    let close = service.call("CloseStdin").json(json!({"process": process}));
    close.await.ok();
    let end = json!({"exitCode": 0, "exited": true, "status": "exit status 0"});
    assert_eq!(first.rest().await, (b"a".to_vec(), end.clone()));
    assert_eq!(second.rest().await, (b"a".to_vec(), end));
}

#[tokio::test]
async fn a_stream_of_input_ends_with_its_key() {
    let service = Service::start().await;
    let (api, door) = (&service.stack.api, &service.sandbox.door);
    let minted = api
        .post("/api/tokens")
        .json(json!({"ttl": 3600}))
        .await
        .ok();
    let key = minted["token"].as_str().unwrap();
    let holder = door.connect(key, &service.stack.id).await;
    let start = json!({"process": shell("cat >typed")});
    let (_events, pid) = service.open("Start", start).await;
    let call = holder.call("POST /process.Process/StreamInput");
    let mut input = call.header("content-type", STREAM).announce(10_000).await;
    for message in [
        json!({"start": {"process": {"pid": pid}}}),
        json!({"data": {"input": {"stdin": "YQ=="}}}),
    ] {
        input.write(&envelope(0, &message.to_string())).await;
    }
    let disk = service.stack.disk();
    until("it types", async || {
        disk.has("typed") && disk.text("typed") == "a"
    })
    .await;

    let revoke = api.post("/api/tokens/revoke");
    revoke.json(json!({"jti": minted["jti"]})).await.ok();
    assert!(super::refusal(&input.reply().await, 401).contains("revoked"));
    let close = service.call("CloseStdin");
    close.json(json!({"process": {"pid": pid}})).await.ok();
}

#[tokio::test]
async fn a_signal_ends_the_stream_though_a_child_holds_the_output() {
    let service = Service::start().await;
    let script = format!("({}) & echo $! >pid; wait", crate::process::exec::AWAIT_GO);
    let (events, pid) = service
        .open("Start", json!({"process": shell(&script)}))
        .await;
    crate::process::exec::child_starts(&service.stack).await;
    let signal = json!({"process": {"pid": pid}, "signal": "SIGNAL_SIGTERM"});
    service.call("SendSignal").json(signal).await.ok();
    let status = "signal: terminated";
    assert_eq!(
        events.rest().await.1,
        json!({"exitCode": -1, "exited": false, "status": status, "error": status})
    );
    let child = format!("/proc/{}/cwd", service.stack.disk().text("pid").trim());
    assert!(std::fs::read_link(child).is_ok(), "the child lives on");
}

#[tokio::test]
async fn a_process_whose_reader_has_stalled_is_killed_at_once_and_loses_no_output() {
    let service = Service::start().await;
    let script = "exec seq 1000000000";
    let (events, pid) = service
        .open("Start", json!({"process": shell(script)}))
        .await;
    let written = || std::fs::read_to_string(format!("/proc/{pid}/io")).unwrap();
    until("it waits for its reader", async || {
        let before = written();
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        written() == before
    })
    .await;
    let signal = json!({"process": {"pid": pid}, "signal": 9});
    service.call("SendSignal").json(signal).await.ok();
    let listed = service.call("List").json(json!({})).await.ok();
    assert_eq!(listed, json!({"processes": []}));
    let (stdout, end) = events.rest().await;
    assert_eq!(end["status"], "signal: killed");
    let text = String::from_utf8(stdout).unwrap();
    let (whole, _) = text.rsplit_once('\n').unwrap();
    assert!(
        whole
            .lines()
            .zip(1..)
            .all(|(line, n)| line.parse() == Ok(n))
    );
}

#[tokio::test]
async fn a_malformed_call_is_refused_in_connects_own_way() {
    let service = Service::start().await;
    let (events, pid) = service
        .open("Start", json!({"process": {"cmd": "cat"}}))
        .await;
    let process = json!({"pid": pid});
    let long = json!({"process": {"tag": "a".repeat(MB)}});
    for (method, message, status, words) in [
        (
            "SendInput",
            json!({"process": process, "input": {"stdin": "YQ==!"}}),
            400,
            "base64",
        ),
        (
            "SendInput",
            json!({"process": process}),
            400,
            "stdin or pty",
        ),
        (
            "SendSignal",
            json!({"process": process}),
            400,
            "SIGNAL_SIGKILL",
        ),
        ("CloseStdin", json!({}), 400, "pid or tag"),
        (
            "CloseStdin",
            json!({"process": {"pid": "a"}}),
            400,
            "process.pid",
        ),
        ("CloseStdin", json!({"process": {"pid": 1}}), 404, "pid 1"),
        ("CloseStdin", long, 400, "limit"),
        ("Start", json!({"process": {"cmd": "true"}}), 400, STREAM),
        ("Pause", json!({}), 501, "Pause"),
    ] {
        let error = service.call(method).json(message).await.json(status);
        assert!(
            error["message"].as_str().unwrap().contains(words),
            "{error}"
        );
    }
    let binary = service
        .call("List")
        .header("content-type", "application/proto");
    assert_eq!(binary.await.json(415)["code"], "unimplemented");

    let start = r#"{"process":{"cmd":"touch","args":["ran"]}}"#;
    let whole = envelope(0, start);
    for (method, body, words) in [
        ("Start", Vec::new(), "no message"),
        ("Start", whole[..3].to_vec(), "inside a message"),
        ("Start", whole[..9].to_vec(), "inside a message"),
        ("Start", whole.repeat(2), "one message"),
        ("Start", envelope(1, start), "compressed"),
        ("Start", vec![0, 255, 255, 255, 255], "limit"),
        ("Start", envelope(0, "{}"), "cmd"),
        ("StreamInput", envelope(0, r#"{"data":{}}"#), "before start"),
    ] {
        let last = Messages::of(service.stream(method, body))
            .await
            .next()
            .await;
        let message = last["last"]["error"]["message"].as_str();
        assert!(message.is_some_and(|it| it.contains(words)), "{last}");
    }
    let close = service.call("CloseStdin").json(json!({"process": process}));
    close.await.ok();
    assert!(events.rest().await.0.is_empty() && !service.stack.disk().has("ran"));
}
