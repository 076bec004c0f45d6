//! Tokens: where they go, whose instances they reach, and what they allow.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use towline_tests::{Frontend, Stack, until};

fn decoded(part: &str) -> Value {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part).unwrap()).unwrap()
}

fn encoded(part: &Value) -> String {
    URL_SAFE_NO_PAD.encode(part.to_string())
}

#[tokio::test]
async fn a_token_is_taken_from_any_of_three_headers() {
    let frontend = Frontend::start(&[]).await;
    let token = frontend.token(&[]).await;
    let list = || frontend.api().anonymous().get("/api/agent");
    list().header("x-auth", &token).await.ok();
    list()
        .header("authorization", &format!("Bearer {token}"))
        .await
        .ok();
    list()
        .header("authorization", &format!("bearer {token}"))
        .await
        .ok();
    list().basic_auth("anyone", &token).await.ok();
}

#[tokio::test]
async fn only_a_download_takes_its_token_from_the_query() {
    let stack = Stack::start().await;
    let (path, token, guest) = (
        stack.disk().write("a", "old"),
        stack.api.token(),
        stack.anonymous(),
    );
    guest
        .download(&path)
        .query("token", token)
        .await
        .holds(200, "old");
    for call in [
        guest.put(&path, "new"),
        guest.list(&path),
        guest.get(),
        guest.delete(),
    ] {
        call.query("token", token).await.error(401, "missing_token");
    }
}

#[tokio::test]
async fn no_token_is_401_without_a_basic_challenge() {
    let stack = Stack::start().await;
    let (path, guest) = (stack.path("a"), stack.anonymous());
    let cookie = format!("token={0}; X-Auth={0}", stack.api.token());
    for call in [
        guest.api.post("/api/agent"),
        guest.api.get("/api/agent"),
        guest.api.instance("not-a-uuid").get(),
        guest.get(),
        guest.delete(),
        guest.rotate(),
        guest.upload(&path, "x"),
        guest.put(&path, "x"),
        guest.download(&path),
        guest.list(&path),
        guest.mkdir(&path),
        guest.input(json!({"prompt": "hi"})),
        guest.info(),
    ] {
        let reply = call.header("cookie", &cookie).await;
        reply.error(401, "missing_token");
        assert!(
            !reply
                .header("www-authenticate")
                .unwrap_or_default()
                .contains("Basic")
        );
    }
    assert!(!stack.disk().has("a"));
}

#[tokio::test]
async fn a_token_that_this_frontend_did_not_sign_is_401() {
    let (frontend, other) = (Frontend::start(&[]).await, Frontend::start(&[]).await);
    let token = frontend.token(&[]).await;
    let [header, claims, signature] = token.split('.').collect::<Vec<_>>()[..] else {
        panic!("not a JWT: {token}");
    };
    let (mut unsigned, mut operator) = (decoded(header), decoded(claims));
    unsigned["alg"] = json!("none");
    operator["sub"] = json!("0");
    for bad in [
        "nonsense".to_owned(),
        other.token(&[]).await,
        frontend.api().create().await.join,
        format!("{header}.{claims}."),
        format!("{}.{claims}.", encoded(&unsigned)),
        format!("{header}.{}.{signature}", encoded(&operator)),
    ] {
        frontend
            .api()
            .with_token(&bad)
            .get("/api/agent")
            .await
            .error(401, "invalid_token");
    }
}

#[tokio::test]
async fn a_token_that_worked_is_401_once_it_expires() {
    let frontend = Frontend::start(&[]).await;
    let caller = frontend.caller(&["--ttl=5s"]).await;
    caller.get("/api/agent").await.ok();
    until("the token expires", async || {
        caller.get("/api/agent").await.status != 200
    })
    .await;
    caller.get("/api/agent").await.error(401, "token_expired");

    let exp = decoded(caller.token().split('.').nth(1).unwrap())["exp"]
        .as_u64()
        .unwrap();
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert!(
        (exp..exp + 30).contains(&now),
        "refused at {now}, with exp {exp}"
    );
}

#[tokio::test]
async fn a_token_carries_the_claims_that_were_asked_for() {
    let frontend = Frontend::start(&[]).await;
    let id = frontend.api().create().await.id;
    let flags = [
        "--tenant=acme",
        "--instance",
        &id,
        "--scope=files:read input",
        "--ttl=2h",
    ];
    for (flags, expected, ttl) in [
        (&flags[..], json!(["acme", id, "files:read input"]), 7200),
        (&[], json!(["default", null, null]), 86_400),
    ] {
        let token = frontend.token(flags).await;
        let parts: Vec<_> = token.split('.').take(2).map(decoded).collect();
        let (header, claims) = (&parts[0], &parts[1]);
        assert!(
            header["kid"].is_string() && claims["jti"].is_string(),
            "{parts:?}"
        );
        assert_eq!(
            json!([claims["sub"], claims["instance"], claims["scope"]]),
            expected
        );
        assert_eq!(
            claims["exp"].as_u64().unwrap() - claims["iat"].as_u64().unwrap(),
            ttl
        );
    }
}

#[tokio::test]
async fn each_scope_allows_its_own_routes_and_no_others() {
    let stack = Stack::with_agent("cat").await;
    let path = stack.disk().write("a", "x");
    for held in [
        "instances",
        "files:read",
        "files:write",
        "input",
        "exec",
        "ports",
        "files:read input",
    ] {
        let token = stack.frontend.token(&["--scope", held]).await;
        let caller = stack.with_token(&token);
        let spare = stack.api.create().await.with_token(&token);
        caller.get().await.ok();
        caller.info().await.ok();
        for (needed, call) in [
            ("instances", caller.api.post("/api/agent").json(json!({}))),
            ("instances", caller.api.get("/api/agent")),
            ("instances", spare.rotate()),
            ("instances", spare.delete()),
            ("files:read", caller.download(&path)),
            ("files:read", caller.list(&path)),
            ("files:write", caller.upload(&path, "x")),
            ("files:write", caller.put(&path, "x")),
            ("files:write", caller.mkdir(&stack.path("d"))),
            ("input", caller.input(json!({"prompt": "hi"}))),
        ] {
            let reply = call.await;
            if held.split(' ').any(|scope| scope == needed) {
                assert_eq!(reply.status, 200, "{held}: {reply:?}");
            } else {
                let message = reply.error(403, "insufficient_scope");
                assert!(message.contains(needed), "{message}");
            }
        }
    }
}

#[tokio::test]
async fn a_confined_token_reaches_one_instance_and_manages_none() {
    let stack = Stack::start().await;
    let token = stack.frontend.token(&["--instance", &stack.id]).await;
    let (own, other) = (
        stack.with_token(&token),
        stack.api.create().await.with_token(&token),
    );
    own.get().await.ok();
    own.put(&stack.path("a"), "x").await.ok();
    for call in [other.get(), other.info(), other.download(&stack.path("a"))] {
        call.await.error(404, "instance_not_found");
    }
    for call in [
        own.delete(),
        own.rotate(),
        own.api.get("/api/agent"),
        own.api.post("/api/agent"),
    ] {
        call.await.error(403, "insufficient_scope");
    }
}

#[tokio::test]
async fn another_tenants_instance_does_not_exist() {
    let stack = Stack::start().await;
    let stranger = stack.frontend.caller(&["--tenant=other"]).await;
    let path = stack.disk().write("a", "old");
    let pending = stack.api.create().await;
    for id in [&stack.id, &pending.id] {
        let theirs = stranger.instance(id);
        for call in [
            theirs.get(),
            theirs.download(&path),
            theirs.put(&path, "new"),
            theirs.rotate(),
            theirs.delete(),
        ] {
            call.await.error(404, "instance_not_found");
        }
    }
    assert_eq!(
        stranger.get("/api/agent").await.ok()["instances"],
        json!([])
    );
    stack.download(&path).await.holds(200, "old");
}

#[tokio::test]
async fn the_operator_reaches_every_tenants_instances() {
    let stack = Stack::start().await;
    let operator = stack.frontend.caller(&["--tenant=0"]).await;
    assert_eq!(
        operator.get("/api/agent").await.ok()["instances"][0]["instance_id"],
        stack.id
    );
    let instance = operator.instance(&stack.id);
    instance.put(&stack.path("a"), "x").await.ok();
    instance.delete().await.ok();
}

#[tokio::test]
async fn no_auth_needs_no_token_but_refuses_a_foreign_host_or_origin() {
    let stack = Stack::with(&["--no-auth"], &[]).await;
    let guest = stack.anonymous();
    guest.put(&stack.path("a"), "x").await.ok();
    guest.info().header("host", "localhost:8888").await.ok();
    guest.info().header("origin", stack.api.url()).await.ok();
    for (header, value) in [
        ("host", "elsewhere.example"),
        ("host", "localhost.elsewhere.example"),
        ("origin", "http://elsewhere.example"),
        ("origin", "null"),
    ] {
        let reply = guest.put(&stack.path("b"), "x").header(header, value).await;
        reply.error(403, &format!("foreign_{header}"));
    }
    assert_eq!(stack.disk().files(), ["a"]);
}

#[tokio::test]
async fn no_auth_takes_the_hosts_that_are_allowed() {
    let frontend = Frontend::start(&["--no-auth", "--allowed-hosts=gateway.example"]).await;
    let list = |host| {
        frontend
            .api()
            .anonymous()
            .get("/api/agent")
            .header("host", host)
    };
    list("gateway.example").await.ok();
    list("elsewhere.example").await.error(403, "foreign_host");
}
