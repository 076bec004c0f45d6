//! The listener, what crosses it in each direction, and its answers for a sandbox that is not there.

use futures_util::{SinkExt, StreamExt};
use reqwest::Body;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use towline_tests::{
    Certificate, FakeExecutor, Folder, Frame, Frontend, Program, Stack, TlsClient, in_time, until,
};

use super::{Connected, Door, LISTEN, refusal};

fn e2b_env(url: &str, token: &str) -> Program {
    let towline = Program::towline("towline").args(&["e2b-env"]);
    towline.env("TOWLINE_URL", url).env("TOWLINE_TOKEN", token)
}

#[tokio::test]
async fn the_command_prints_variables_that_open_the_door_or_says_that_there_is_none() {
    let frontend = Frontend::alone(&[LISTEN]).await;
    let (api, door) = (frontend.api(), Door::of(&frontend).await);
    let (url, key) = (door.0.url(), format!("e2b_{}", hex::encode(api.token())));
    assert_eq!(
        e2b_env(api.url(), api.token()).output().await,
        format!(
            "export E2B_API_URL={url}\nexport E2B_SANDBOX_URL={url}\nexport E2B_API_KEY={key}\n"
        )
    );
    assert_eq!(
        door.control(&key, "GET /v2/sandboxes").await.ok(),
        json!([])
    );
    let behind_ingress = ["--json", "--e2b-url", "https://e2b.example/"];
    let printed = e2b_env(api.url(), api.token()).args(&behind_ingress);
    let printed: Value = serde_json::from_str(&printed.output().await).unwrap();
    assert_eq!(printed["E2B_SANDBOX_URL"], "https://e2b.example");

    let without = Frontend::alone(&[]).await;
    let said = e2b_env(without.api().url(), without.api().token());
    assert!(said.refusal().await.contains("--e2b-listen"));
}

#[tokio::test]
async fn it_has_the_apis_tls_in_both_versions_of_http() {
    let (certificate, folder) = (Certificate::generate(), Folder::empty());
    let [chain, key] = certificate.install(&folder);
    let program = Frontend::program(&folder).args(&[LISTEN, &chain, &key]);
    let mut frontend = program.spawn();
    let ready = frontend.ready().await;
    let address = ready["e2b"].as_str().unwrap();
    for protocol in ["h2", "http/1.1"] {
        let tls = certificate.connect(address, &[protocol]).await.unwrap();
        let request = hyper::Request::get(format!("https://{address}/v2/sandboxes"));
        let request = request.body(Body::from("")).unwrap();
        let reply = TlsClient::over(tls).await.send(request).await;
        assert!(refusal(&reply, 401).contains("X-API-Key"));
    }
}

#[tokio::test]
async fn without_tokens_it_is_open_on_loopback_but_not_to_web_pages() {
    let frontend = Frontend::alone(&[LISTEN, "--no-auth"]).await;
    let door = Door::of(&frontend).await;
    let list = || door.control("e2b_00", "GET /v2/sandboxes");
    assert_eq!(list().await.ok(), json!([]));
    refusal(&list().header("origin", "https://page.example").await, 403);
}

#[tokio::test]
async fn what_is_not_served_is_refused_by_name() {
    let frontend = Frontend::start(&[LISTEN]).await;
    let (api, door) = (frontend.api(), Door::of(&frontend).await);
    for route in [
        "POST /v3/templates",
        "GET /volumes",
        "DELETE /templates/tags",
    ] {
        let reply = door.control(api.token(), route).await;
        assert!(refusal(&reply, 501).ends_with(route));
        assert_eq!(reply.header("should-retry"), Some("false"));
    }
    let create = |body| door.control(api.token(), "POST /v2/sandboxes").json(body);
    for (name, body) in [
        (
            "network.allowOut",
            json!({"network": {"allowOut": ["a.example"], "denyOut": ["0.0.0.0/0"]}}),
        ),
        (
            "network.denyOut",
            json!({"network": {"denyOut": ["10.0.0.0/8"]}}),
        ),
        (
            "network.egressProxy",
            json!({"network": {"egressProxy": {"address": "a.example:1"}}}),
        ),
        (
            "network.exposeLocalhostPorts",
            json!({"network": {"exposeLocalhostPorts": false}}),
        ),
        (
            "pausedRetentionSeconds",
            json!({"pausedRetentionSeconds": 3600}),
        ),
        (
            "volumeMounts",
            json!({"volumeMounts": [{"name": "a", "path": "/a"}]}),
        ),
        ("allowInternetAccess", json!({"allowInternetAccess": false})),
    ] {
        assert!(refusal(&create(body).await, 501).contains(name), "{name}");
    }
    for (words, body) in [
        ("timeout", json!({"timeout": -1})),
        ("metadata", json!({"metadata": {"a": "b".repeat(40_000)}})),
        ("autoPause", json!({"autoResume": {"enabled": true}})),
        (
            "preview_url",
            json!({"network": {"allowPublicTraffic": true}}),
        ),
        (
            "--launcher",
            json!({"mcp": null, "volumeMounts": [], "secure": false}),
        ),
    ] {
        let said = refusal(&create(body).await, 400);
        assert!(said.contains(words), "{said}");
    }
}

#[tokio::test]
async fn a_sandbox_that_is_away_or_gone_is_a_502_in_the_words_that_clients_look_for() {
    let frontend = Frontend::start(&[LISTEN, "--tunnel-wait=200ms"]).await;
    let (api, door) = (frontend.api(), Door::of(&frontend).await);
    let instance = api.create().await;
    let sandbox = door.connect(api.token(), &instance.id).await;
    let all_say = async |words| {
        let to_port = sandbox.call("GET /").header("e2b-sandbox-port", "80");
        let routes = [
            "GET /health",
            "GET /files?path=a",
            "POST /process.Process/List",
        ];
        for call in routes
            .map(|route| sandbox.call(route))
            .into_iter()
            .chain([to_port])
        {
            let said = refusal(&call.await, 502);
            assert!(said.contains(words), "{said}");
        }
    };
    all_say("port is not open").await;
    instance.delete().await.ok();
    all_say("was not found").await;
}

#[tokio::test]
async fn each_request_has_an_audit_line_without_its_credential() {
    let stack = Stack::with(&[LISTEN], &[]).await;
    let door = Door::of(&stack.frontend).await;
    let sandbox = door.connect(stack.api.token(), &stack.id).await;
    sandbox.call("GET /health").await;
    let log = &stack.frontend.process;
    for route in ["/connect", "\"/health\""] {
        let line = log.logs(route).await;
        assert!(line.contains(&format!("instance={}", stack.id)), "{line}");
        assert!(line.contains("tenant=") && line.contains("jti="), "{line}");
    }
    assert!(!log.log().contains(&sandbox.access));
}

#[tokio::test]
async fn a_sandbox_sees_no_credential_and_cannot_show_a_page() {
    let frontend = Frontend::start(&[LISTEN, "--tunnel-timeout=1h"]).await;
    let (api, door) = (frontend.api(), Door::of(&frontend).await);
    let instance = api.create().await;
    let mut fake = FakeExecutor::join_with(&instance, "ports,frugal_flow,e2b").await;
    let sandbox = door.connect(api.token(), &instance.id).await;
    let key = format!("e2b_{}", hex::encode(api.token()));
    let extra = "location: /elsewhere\r\nset-cookie: a=b\r\naccess-control-allow-origin: *\r\n\
        connection: close\r\ncontent-length: 2";
    let (list, read) = ("POST /process.Process/List", "GET /files?path=a");
    for (route, port, status, kind, expected) in [
        (list, "49983", 200, "application/json", 200),
        (list, "49983", 200, "application/connect+json", 200),
        (list, "49983", 403, "application/json", 403),
        (list, "49983", 302, "application/json", 502),
        (list, "49983", 200, "text/html", 502),
        (read, "49983", 200, "text/html", 502),
        (read, "49983", 200, "application/octet-stream", 502),
        ("GET /page", "3000", 200, "text/html", 200),
    ] {
        let call = sandbox.call(route).header("e2b-sandbox-port", port);
        let call = call.header("x-api-key", &key).header("x-auth", api.token());
        let call = call.header("e2b-traffic-access-token", &sandbox.traffic);
        let answer = async {
            let (stream, head) = fake.request().await;
            let answer =
                format!("HTTP/1.1 {status} X\r\ncontent-type: {kind}\r\n{extra}\r\n\r\n{{}}");
            fake.send(stream, &Frame::tethered(answer.as_bytes())).await;
            head
        };
        let (head, reply) = tokio::join!(answer, call.into_future());
        for secret in [&*key, api.token(), &sandbox.access, &sandbox.traffic] {
            assert!(!head.contains(secret), "{head}");
        }
        assert_eq!(reply.status, expected, "{route} {kind}: {reply:?}");
        for name in ["set-cookie", "access-control-allow-origin"] {
            assert_eq!(reply.header(name), None, "{reply:?}");
        }
        match port {
            "3000" => assert!(reply.header("content-security-policy").is_some()),
            _ => assert_eq!(reply.header("location"), None),
        }
    }
}

/// The answer to a `Start`, whose command waits until the workspace has a file called `go`, or is gone.
async fn start_waiting(sandbox: &Connected, stack: &Stack) -> reqwest::Response {
    let line = format!(
        "cd {}; while [ -d $PWD ] && [ ! -e go ]; do sleep 0.05; done; exit 7",
        stack.disk().root()
    );
    let process = json!({"cmd": "/bin/sh", "args": ["-c", line], "cwd": "/"});
    let message = json!({"process": process}).to_string();
    let frame = [
        &[0][..],
        &(message.len() as u32).to_be_bytes(),
        message.as_bytes(),
    ]
    .concat();
    let call = sandbox.call("POST /process.Process/Start");
    let call = call.header("content-type", "application/connect+json");
    let answer = call.body(frame).stream().await;
    assert_eq!(answer.status(), 200);
    answer
}

#[tokio::test]
async fn a_stream_counts_against_the_quota_and_ends_with_its_key() {
    let stack = Stack::alone(&[LISTEN, "--max-tenant-streams=1"]).await;
    let minted = stack.api.post("/api/tokens").json(json!({"ttl": 3600}));
    let (minted, door) = (minted.await.ok(), Door::of(&stack.frontend).await);
    let sandbox = door
        .connect(minted["token"].as_str().unwrap(), &stack.id)
        .await;
    let stream = start_waiting(&sandbox, &stack).await;
    refusal(&sandbox.call("GET /files?path=a").await, 429);
    let signal = sandbox.call("POST /process.Process/SendSignal");
    assert_eq!(signal.json(json!({})).await.status, 400);

    let revoke = stack.api.post("/api/tokens/revoke");
    revoke.json(json!({"jti": minted["jti"]})).await.ok();
    assert!(in_time("the stream ends", stream.bytes()).await.is_err());
    stack.disk().write("go", "");
}

#[tokio::test]
async fn a_frontend_that_stops_lets_a_command_finish() {
    let mut stack = Stack::alone(&[LISTEN]).await;
    let door = Door::of(&stack.frontend).await;
    let sandbox = door.connect(stack.api.token(), &stack.id).await;
    let stream = start_waiting(&sandbox, &stack).await;
    stack
        .frontend
        .process
        .signal(nix::sys::signal::Signal::SIGTERM);
    let address = door.0.url().trim_start_matches("http://");
    let is_closed = async || std::net::TcpStream::connect(address).is_err();
    until("the listener closes", is_closed).await;

    stack.disk().write("go", "");
    let events = in_time("the command ends", stream.bytes()).await.unwrap();
    assert!(String::from_utf8_lossy(&events).contains(r#""exitCode":7"#));
    assert_eq!(stack.frontend.process.exit_code().await, Some(0));
}

#[tokio::test]
async fn a_websocket_reaches_a_port() {
    let stack = Stack::with(&[LISTEN], &[]).await;
    let door = Door::of(&stack.frontend).await;
    let sandbox = door.connect(stack.api.token(), &stack.id).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    tokio::spawn(async move {
        let (tcp, _) = listener.accept().await.unwrap();
        let mut socket = tokio_tungstenite::accept_async(tcp).await.unwrap();
        while let Some(Ok(message)) = socket.next().await {
            let _ = socket.send(message).await;
        }
    });
    let call = sandbox.call("GET /echo").header("e2b-sandbox-port", &port);
    let mut socket = call.socket().await.unwrap();
    socket.send(json!({"a": 1})).await;
    assert_eq!(socket.next().await, json!({"a": 1}));
}
