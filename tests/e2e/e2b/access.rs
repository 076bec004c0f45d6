//! Who may call each of the door's routes. The rules are written apart from the frontend's tables.

use futures_util::future::join_all;
use serde_json::json;
use towline_tests::{Call, Database, Executor, Folder, Frontend, Reply, Stack, in_time, until};

use super::signed::{signature, signed, with_signature};
use super::{Connected, Door, LISTEN, refusal};
use crate::access::holders::{Holder, Outcome, Scene};
use crate::access::rules::Rule;
use crate::ports::http::begin_answer;
use crate::ports::tcp::Server;

/// With `ID` for the sandbox.
const CONTROL: [(&str, Rule); 14] = [
    ("GET /sandboxes/ID", Rule::AnyToken),
    ("GET /sandboxes/ID/metrics", Rule::AnyToken),
    ("POST /sandboxes", Rule::Manage),
    ("POST /v2/sandboxes", Rule::Manage),
    ("GET /v2/sandboxes", Rule::Manage),
    ("POST /sandboxes/ID/connect", Rule::Manage),
    ("POST /v2/sandboxes/ID/connect", Rule::Manage),
    ("POST /sandboxes/ID/timeout", Rule::Manage),
    ("POST /sandboxes/ID/pause", Rule::Manage),
    ("POST /sandboxes/ID/snapshots", Rule::Manage),
    ("GET /snapshots", Rule::Manage),
    ("DELETE /templates/a", Rule::Manage),
    ("GET /templates/aliases/a", Rule::Manage),
    ("DELETE /sandboxes/ID", Rule::Manage),
];

/// The paths that E2B's SDKs know, whether or not Towline serves them.
const CONTROL_PATHS: &str = "/default-templates /sandboxes /sandboxes/ID /sandboxes/ID/connect
    /sandboxes/ID/fork /sandboxes/ID/logs /sandboxes/ID/metrics /sandboxes/ID/network /sandboxes/ID/pause
    /sandboxes/ID/paused-retention /sandboxes/ID/refreshes /sandboxes/ID/resume /sandboxes/ID/snapshots
    /sandboxes/ID/timeout /sandboxes/metrics /secrets /secrets/a /snapshots /templates /templates/a
    /templates/a/builds /templates/a/builds/a /templates/a/builds/a/logs /templates/a/builds/a/status
    /templates/a/files/a /templates/a/tags /templates/aliases/a /templates/tags /v2/sandboxes
    /v2/sandboxes/ID/connect /v2/sandboxes/ID/logs /v2/templates /v2/templates/a /v2/templates/a/builds/a
    /v3/templates /volumecontent/a/dir /volumecontent/a/file /volumecontent/a/path /volumes /volumes/a";

/// Those of E2B's daemon, beside its procedures.
const SANDBOX_PATHS: &str = "/envs /files /files/compose /health /init /metrics";

const PREVIEW: &str = "a preview's host";

/// Each route of the sandbox plane.
#[rustfmt::skip]
fn sandbox_plane() -> Vec<(String, Rule)> {
    let [read, write, exec] = ["files:read", "files:write", "exec"].map(Rule::Scope);
    let groups = [
        ("GET ", "/health", Rule::AnyToken),
        ("GET ", "/files", read),
        ("HEAD ", "/files", read),
        ("POST ", "/files", write),
        ("POST /process.Process/", "Start Connect List SendInput StreamInput CloseStdin SendSignal Update", exec),
        ("POST /filesystem.Filesystem/", "Stat ListDir WatchDir CreateWatcher GetWatcherEvents RemoveWatcher", read),
        ("POST /filesystem.Filesystem/", "MakeDir Move Remove", write),
    ];
    let routes = groups.into_iter().flat_map(|(start, ends, rule)| {
        ends.split(' ').map(move |end| (format!("{start}{end}"), rule))
    });
    routes.collect()
}

fn outcome_of(reply: &Reply) -> Outcome {
    let body = String::from_utf8_lossy(&reply.body);
    match reply.status {
        401 => Outcome::Unauthorized,
        403 => Outcome::Forbidden,
        404 if body.contains("instance not found") => Outcome::NoSuchInstance,
        500 | 502.. => panic!("{reply:?}"),
        _ => Outcome::Admitted,
    }
}

#[tokio::test]
async fn of_the_routes_that_e2b_has_exactly_those_with_a_rule_are_served() {
    let stack = Stack::with(&[LISTEN], &[]).await;
    let (door, key) = (Door::of(&stack.frontend).await, stack.api.token());
    let sandbox = door.connect(key, &stack.id).await;
    let routes = |paths: &'static str| {
        let methods = ["GET", "POST", "PUT", "PATCH", "DELETE"];
        let paths = paths.split_whitespace();
        paths.flat_map(move |path| methods.map(|method| format!("{method} {path}")))
    };
    let check = |route: &str, reply: Reply, has_rule: bool| {
        let is_served =
            reply.status != 501 || !refusal(&reply, 501).ends_with(&route.replace("ID", "a"));
        assert_eq!(is_served, has_rule, "{route} needs a rule if it is served");
    };
    for route in routes(CONTROL_PATHS) {
        let reply = door.control(key, &route.replace("ID", "a")).await;
        check(&route, reply, CONTROL.iter().any(|rule| rule.0 == route));
    }
    for route in routes(SANDBOX_PATHS) {
        let has_rule = sandbox_plane().iter().any(|rule| rule.0 == route);
        check(&route, sandbox.call(&route).await, has_rule);
    }
}

#[tokio::test]
async fn the_control_plane_admits_exactly_the_keys_of_each_routes_rule() {
    let scene = Scene::start().await;
    let (door, mut faults) = (Door::of_caller(&scene.owner).await, Vec::new());
    for holder in &scene.holders {
        let key = format!("e2b_{}", hex::encode(&holder.token));
        let verdicts = CONTROL.iter().map(async |&(pattern, rule)| {
            let names_instance = pattern.contains("ID");
            let route = match names_instance {
                true => pattern.replace("ID", &scene.instance_for(rule).await),
                false => pattern.to_owned(),
            };
            let call = match &*holder.token {
                "" => door.call(&route),
                _ => door.control(&key, &route),
            };
            let got = outcome_of(&call.json(json!({"timeout": 600})).await);
            holder.fault(pattern, got, holder.expected(rule, names_instance))
        });
        faults.extend(join_all(verdicts).await.into_iter().flatten());
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// Every way in which `token` can be shown as a pass for the scene's sandbox.
fn ways_in(scene: &Scene, door: &Door, token: &str) -> Vec<(String, Rule, Call)> {
    let call = |route: &str, header: &str| {
        let call = door.call(route).header("e2b-sandbox-id", &scene.stack.id);
        match token {
            "" => call,
            _ => call.header(header, token),
        }
    };
    let mut ways = Vec::new();
    for (route, rule) in sandbox_plane() {
        ways.push((route.clone(), rule, call(&route, "x-access-token")));
    }
    for header in ["x-access-token", "e2b-traffic-access-token"] {
        let call = call("GET /", header).header("e2b-sandbox-port", &scene.port().to_string());
        ways.push((format!("a port, by {header}"), Rule::Scope("ports"), call));
    }
    let visit = scene.anyone.get("/");
    let visit = visit.header("host", &scene.preview_host());
    let visit = visit.header("e2b-traffic-access-token", token);
    ways.push((PREVIEW.to_owned(), Rule::Scope("ports"), visit));
    ways
}

/// The passes that it can get: for the scene's sandbox, or for another tenant for one of its own.
async fn passes_of(scene: &Scene, door: &Door, holder: &Holder) -> Option<Connected> {
    if holder.api.get("/api/agent?limit=1").await.status != 200 {
        return None;
    }
    let id = match holder.rights.as_ref().is_some_and(|it| it.is_elsewhere) {
        true => holder.api.create().await.id,
        false => scene.stack.id.clone(),
    };
    Some(door.connect(&holder.token, &id).await)
}

/// Gives the faults.
async fn try_passes(scene: &Scene, holder: &Holder, sandbox: &Connected) -> Vec<String> {
    let (is_elsewhere, mut faults) = (sandbox.id != scene.stack.id, Vec::new());
    for (kind, pass) in [("access", &sandbox.access), ("traffic", &sandbox.traffic)] {
        for (way, rule, call) in ways_in(scene, &sandbox.door, pass) {
            let is_for_traffic = [Rule::AnyToken, Rule::Scope("ports")].contains(&rule);
            let wanted = match holder.expected(rule, true) {
                _ if is_elsewhere && way != PREVIEW => Outcome::Unauthorized,
                Outcome::Admitted if kind == "traffic" && !is_for_traffic => Outcome::Forbidden,
                wanted => wanted,
            };
            let way = format!("{way} with its {kind} pass");
            faults.extend(holder.fault(&way, outcome_of(&call.await), wanted));
        }
    }
    // A signed URL leads to the sandbox of the pass that signed it.
    if !is_elsewhere {
        let path = scene.stack.path("signed");
        for (route, operation, scope) in [
            ("GET /files", "read", "files:read"),
            ("POST /files", "write", "files:write"),
        ] {
            let signature = signature(&sandbox.access, &path, operation);
            let reply = with_signature(&sandbox.door, route, &path, &signature).await;
            let wanted = holder.expected(Rule::Scope(scope), true);
            faults.extend(holder.fault(&format!("a signed {route}"), outcome_of(&reply), wanted));
        }
    }
    faults
}

#[tokio::test]
async fn a_pass_has_no_more_than_its_key_still_has_and_no_key_is_a_pass() {
    let scene = Scene::before_tokens_end().await;
    let door = Door::of_caller(&scene.owner).await;
    let passes = scene.holders.iter().map(|it| passes_of(&scene, &door, it));
    let passes = join_all(passes).await;
    scene.end_tokens().await;
    let (mut faults, mut ended) = (Vec::new(), 0);
    for (holder, sandbox) in scene.holders.iter().zip(passes) {
        if let Some(sandbox) = sandbox {
            ended += usize::from(holder.rights.is_none());
            faults.extend(try_passes(&scene, holder, &sandbox).await);
        }
        if [
            "none",
            "not a JWT",
            "full",
            "a join string",
            "a preview's secret",
        ]
        .contains(&&*holder.kind)
        {
            for (way, _, call) in ways_in(&scene, &door, &holder.token) {
                faults.extend(holder.fault(&way, outcome_of(&call.await), Outcome::Unauthorized));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    assert_eq!(ended, 3, "a revoked key, its heir and a retired key's");
}

#[tokio::test]
async fn an_access_token_opens_only_its_own_sandbox() {
    let stack = Stack::with(&[LISTEN], &[]).await;
    let door = Door::of(&stack.frontend).await;
    let sandbox = door.connect(stack.api.token(), &stack.id).await;
    let other = stack.api.create().await;
    let mut misnamed = sandbox.clone();
    misnamed.id = other.id.clone();
    let said = refusal(&misnamed.call("GET /health").await, 401);
    assert!(said.contains("another sandbox"), "{said}");

    // The claims of one with the signature of another.
    let others = door.connect(stack.api.token(), &other.id).await.access;
    let (claims, _) = others.rsplit_once('.').unwrap();
    let (_, signature) = sandbox.access.rsplit_once('.').unwrap();
    let spliced = format!("{claims}.{signature}");
    refusal(&misnamed.call_with(&spliced, "GET /health").await, 401);
}

#[tokio::test]
async fn a_pass_expires_with_its_key() {
    let scene = Scene::start().await;
    let door = Door::of_caller(&scene.owner).await;
    let brief = scene.owner.post("/api/tokens").json(json!({"ttl": 5}));
    let brief = brief.await.ok();
    let key = brief["token"].as_str().unwrap();
    let sandbox = door.connect(key, &scene.stack.id).await;
    until("it expires", async || {
        sandbox.call("GET /health").await.status == 401
    })
    .await;
    let said = refusal(&signed(&sandbox, &scene.file, "read").await, 401);
    assert_eq!(said, "the token has expired");
    for pass in [&sandbox.access, &sandbox.traffic] {
        for (way, _, call) in ways_in(&scene, &door, pass) {
            assert_eq!(call.await.status, 401, "{way}");
        }
    }
}

#[tokio::test]
async fn revoking_a_key_ends_its_requests_to_a_port() {
    let (stack, server) = (Stack::with(&[LISTEN], &[]).await, Server::start().await);
    let minted = stack.api.post("/api/tokens").json(json!({"ttl": 3600}));
    let (minted, door) = (minted.await.ok(), Door::of(&stack.frontend).await);
    let key = minted["token"].as_str().unwrap();
    let (sandbox, port) = (door.connect(key, &stack.id).await, server.port.to_string());
    let get = || sandbox.call("GET /").header("e2b-sandbox-port", &port);

    let begun = "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\na";
    let (download, _sending) = tokio::join!(get().stream(), begin_answer(&server, begun));
    let accept = async { tokio_tungstenite::accept_async(server.accept().await).await };
    let (socket, _inner) = tokio::join!(get().socket(), accept);
    let waiting = get().in_background();
    let _silent = begin_answer(&server, "").await;

    let revoke = stack.api.post("/api/tokens/revoke");
    revoke.json(json!({"jti": minted["jti"]})).await.ok();
    assert!(in_time("it ends", download.bytes()).await.is_err());
    assert_eq!(socket.unwrap().close_code().await, None);
    refusal(&waiting.await, 401);
    assert_eq!(refusal(&get().await, 401), "the token was revoked");
}

#[tokio::test]
async fn an_access_token_from_a_time_without_tokens_ends_with_that_time() {
    let folder = Folder::empty();
    let config = folder.write("settings.toml", "no_auth = true");
    let mut frontend = Frontend::alone(&[LISTEN, "--config", &config]).await;
    let instance = frontend.api().create().await;
    let _executor = Executor::join(&instance, &[]).await;
    let door = Door::of(&frontend).await;
    let mut sandbox = door.connect("e2b_00", &instance.id).await;
    assert_eq!(sandbox.call("GET /health").await.status, 204);

    frontend.stop().await;
    folder.write("settings.toml", "");
    frontend.start_again().await;
    sandbox.door = Door::of(&frontend).await;
    for token in [&sandbox.access, &sandbox.traffic] {
        let said = refusal(&sandbox.call_with(token, "GET /health").await, 401);
        assert!(said.contains("no_auth"), "{said}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn any_node_of_a_cluster_takes_an_access_token_and_its_signatures() {
    let database = Database::empty().await;
    let node = || Frontend::node(&database, &[LISTEN]);
    let (holder, giver, taker) = tokio::join!(node(), node(), node());
    let instance = holder.api().create().await;
    let executor = Executor::join(&instance, &[]).await;
    let (giving, key) = (Door::of(&giver).await, holder.api());
    giving.connect(key.token(), &instance.id).await;
    let mut sandbox = giving.connect(key.token(), &instance.id).await;
    sandbox.door = Door::of(&taker).await;
    assert_eq!(sandbox.call("GET /health").await.status, 204);
    let path = executor.workspace.write("a", "across");
    let read = signed(&sandbox, &path, "read");
    read.await.holds(200, "across");

    // As a create would have left it.
    let options = r#"{"format":"1","template":"base","metadata":{},"on_timeout":"delete"}"#;
    database
        .run(&format!("UPDATE instances SET e2b = '{options}'"))
        .await;
    let route = format!("POST /sandboxes/{}/timeout", instance.id);
    let shorten = sandbox
        .door
        .control(key.token(), &route)
        .json(json!({"timeout": 600}));
    assert_eq!(shorten.await.status, 204);
    let listed = sandbox
        .door
        .control(key.token(), "GET /v2/sandboxes")
        .await
        .ok();
    assert_eq!(listed[0]["sandboxID"], instance.id);
    assert_eq!(listed[0]["endAt"], instance.record().await["expires_at"]);
    assert!(!taker.process.log().contains("ERROR"));
}
