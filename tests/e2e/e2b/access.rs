//! Who may call each of the door's routes. The rules are written apart from the frontend's tables.

use serde_json::json;
use towline_tests::{Database, Executor, Folder, Frontend, Instance, Stack, until};

use super::{Door, LISTEN, refusal};

/// With `ID` for the sandbox, and whether it takes the scope `instances`. The last one ends it.
const CONTROL: [(&str, bool); 14] = [
    ("GET /sandboxes/ID", false),
    ("GET /sandboxes/ID/metrics", false),
    ("POST /sandboxes", true),
    ("POST /v2/sandboxes", true),
    ("GET /v2/sandboxes", true),
    ("POST /sandboxes/ID/connect", true),
    ("POST /v2/sandboxes/ID/connect", true),
    ("POST /sandboxes/ID/timeout", true),
    ("POST /sandboxes/ID/pause", true),
    ("POST /sandboxes/ID/snapshots", true),
    ("GET /snapshots", true),
    ("DELETE /templates/a", true),
    ("GET /templates/aliases/a", true),
    ("DELETE /sandboxes/ID", true),
];

const SCOPES: [&str; 4] = ["files:read", "files:write", "exec", "ports"];

/// Each route of the sandbox plane, with its scope and its port.
fn sandbox_plane() -> Vec<(String, &'static str, &'static str)> {
    let services = [
        (
            "process.Process",
            "Start Connect List SendInput StreamInput CloseStdin SendSignal Update",
            "exec",
        ),
        (
            "filesystem.Filesystem",
            "Stat ListDir WatchDir CreateWatcher GetWatcherEvents RemoveWatcher",
            "files:read",
        ),
        (
            "filesystem.Filesystem",
            "MakeDir Move Remove",
            "files:write",
        ),
    ];
    let mut all = vec![
        ("GET /files".to_owned(), "files:read", "49983"),
        ("POST /files".to_owned(), "files:write", "49983"),
    ];
    for (service, methods, scope) in services {
        let methods = methods.split(' ');
        all.extend(methods.map(|name| (format!("POST /{service}/{name}"), scope, "49983")));
    }
    all
}

#[tokio::test]
async fn the_control_plane_follows_the_keys_tenant_and_scopes() {
    let stack = Stack::with(&[LISTEN], &[]).await;
    let (door, frontend) = (Door::of(&stack.frontend).await, &stack.frontend);
    let own = stack.api.token();
    let passes = door.connect(own, &stack.id).await;
    let stranger = frontend.token(&["--tenant", "other"]).await;
    let narrow = frontend.token(&["--scope", &SCOPES.join(",")]).await;
    let confined = frontend.token(&["--instance", &stack.id]).await;
    for (pattern, manages) in CONTROL {
        let route = pattern.replace("ID", &stack.id);
        let call = |key| door.control(key, &route).json(json!({"timeout": 600}));
        refusal(&door.call(&route).await, 401);
        for key in ["e2b_00", "e2b_zz", &passes.access, &passes.traffic] {
            refusal(&call(key).await, 401);
        }
        for key in [&narrow, &confined] {
            let status = call(key).await.status;
            assert_eq!(status, if manages { 403 } else { 200 }, "{route}");
        }
        if pattern.contains("ID") {
            refusal(&call(&stranger).await, 404);
        }
        let key = format!("e2b_{}", hex::encode(own));
        let reply = door
            .control(&key, &route)
            .json(json!({"timeout": 600}))
            .await;
        assert!(![401, 403].contains(&reply.status), "{route}: {reply:?}");
    }
    stack.disappears().await;
}

#[tokio::test]
async fn an_access_token_has_no_more_than_its_keys_scopes() {
    let stack = Stack::with(&[LISTEN], &[]).await;
    let door = Door::of(&stack.frontend).await;
    let routes = sandbox_plane().into_iter();
    // The frontend's own API will do as a program that listens beside the executor.
    let (_, port) = stack.frontend.address().split_once(':').unwrap();
    let routes = routes.chain([("GET /healthz".to_owned(), "ports", port)]);
    let routes: Vec<_> = routes.collect();
    for held in SCOPES {
        let scopes = format!("instances,{held}");
        let key = stack.frontend.token(&["--scope", &scopes]).await;
        let sandbox = door.connect(&key, &stack.id).await;
        assert_eq!(sandbox.call("GET /health").await.status, 204);
        for (route, scope, port) in &routes {
            let call = |token| {
                sandbox
                    .call_with(token, route)
                    .header("e2b-sandbox-port", port)
            };
            let reply = call(&sandbox.access).await;
            assert_eq!(
                reply.status == 403,
                *scope != held,
                "{route} {held}: {reply:?}"
            );
            assert_ne!(reply.status, 401, "{route}");
            let by_traffic = call(&sandbox.traffic).await.status;
            assert_eq!(by_traffic != 403, [*scope, held] == ["ports"; 2], "{route}");
            refusal(&call(&key).await, 401);
        }
    }
}

#[tokio::test]
async fn an_access_token_opens_one_sandbox_and_no_other_door() {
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

    for token in [&sandbox.access, &sandbox.traffic] {
        let holder: Instance = stack.instance.with_token(token);
        holder.get().await.error(401, "invalid_token");
    }
    for (route, ..) in sandbox_plane() {
        let bare = door.call(&route).header("e2b-sandbox-id", &stack.id);
        refusal(&bare.await, 401);
    }
}

#[tokio::test]
async fn an_access_token_ends_with_its_key() {
    let stack = Stack::with(&[LISTEN], &[]).await;
    let door = Door::of(&stack.frontend).await;
    let mint = async |ttl: u32| {
        stack
            .api
            .post("/api/tokens")
            .json(json!({"ttl": ttl}))
            .await
            .ok()
    };
    let (revoked, brief) = (mint(3600).await, mint(5).await);
    let brief = door
        .connect(brief["token"].as_str().unwrap(), &stack.id)
        .await;
    let sandbox = door
        .connect(revoked["token"].as_str().unwrap(), &stack.id)
        .await;
    let lasting = door.connect(stack.api.token(), &stack.id).await;
    assert_eq!(sandbox.call("GET /health").await.status, 204);

    let revoke = stack.api.post("/api/tokens/revoke");
    revoke.json(json!({"jti": revoked["jti"]})).await.ok();
    for token in [&sandbox.access, &sandbox.traffic] {
        let said = refusal(&sandbox.call_with(token, "GET /health").await, 401);
        assert_eq!(said, "the token was revoked");
    }
    until("it expires", async || {
        brief.call("GET /health").await.status == 401
    })
    .await;
    assert_eq!(lasting.call("GET /health").await.status, 204);

    for verb in ["rotate", "retire"] {
        stack
            .frontend
            .command(&["signing-key", verb])
            .output()
            .await;
    }
    until("its signing key is gone", async || {
        lasting.call("GET /health").await.status == 401
    })
    .await;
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
    let read = super::signed::signed(&sandbox, &path, "read");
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
