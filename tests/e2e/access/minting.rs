//! Narrower tokens, and links.

use reqwest::Method;
use serde_json::json;
use towline_tests::{Frontend, Stack};

use super::{ask, claims, id_of, mint, probe, revoke, ssh};

#[tokio::test]
async fn a_minted_token_is_never_wider_or_longer_lived() {
    let frontend = Frontend::start(&[]).await;
    let api = frontend.api();
    let (own, other) = (api.create().await.id, api.create().await.id);
    let fields = json!({"instance": own.to_uppercase(), "scope": "Exec, input", "ttl": "10m"});
    let answer = ask(&api, fields).await.ok();
    let parent = api.with_token(answer["token"].as_str().unwrap());
    let held = claims(&parent);
    assert_eq!(
        (&held["jti"], &held["scope"]),
        (&answer["jti"], &json!("input exec"))
    );
    assert_eq!(held["exp"], held["iat"].as_u64().unwrap() + 600);

    let child = claims(&mint(&parent, json!({"ttl": "30d"})).await);
    for claim in ["sub", "instance", "scope", "exp"] {
        assert_eq!(child[claim], held[claim]);
    }
    for wider in [json!({"scope": "exec ports"}), json!({"path": "/a"})] {
        ask(&parent, wider).await.error(403, "insufficient_scope");
    }
    for api in [parent, frontend.caller(&["--tenant=b"]).await] {
        ask(&api, json!({"instance": other}))
            .await
            .error(404, "instance_not_found");
    }
}

#[tokio::test]
async fn a_bad_request_for_a_token_names_its_fault() {
    let frontend = Frontend::start(&[]).await;
    let id = frontend.api().create().await.id;
    for (fields, reason, word) in [
        (json!({"scopes": "exec"}), "invalid_json", "scopes"),
        (json!({"ttl": 0}), "invalid_json", "ttl"),
        (json!({"scope": "root"}), "invalid_field", "root"),
        (json!({"path": "/a"}), "invalid_field", "instance"),
        (
            json!({"instance": id, "path": "/a", "scope": "exec"}),
            "invalid_field",
            "scope",
        ),
        (json!({"instance": id, "path": ""}), "invalid_path", "path"),
        (json!({"instance": id, "path": "a"}), "invalid_path", "path"),
    ] {
        let message = ask(&frontend.api(), fields).await.error(400, reason);
        assert!(message.contains(word), "{message}");
    }
}

#[tokio::test]
async fn a_link_downloads_its_file_and_no_other_whatever_the_query() {
    let stack = Stack::start().await;
    let (path, secret) = (
        stack.disk().write("a+b &path=%41 文", "shared"),
        stack.disk().write("b", "secret"),
    );
    let link = mint(&stack.api, json!({"instance": stack.id, "path": path})).await;
    let get = |query: &str| {
        let route = format!("/files/download?{query}");
        stack
            .anonymous()
            .call(Method::GET, &route)
            .query("token", link.token())
    };
    get("").await.holds(200, "shared");
    get("")
        .query("path", &path)
        .header("range", "bytes=0-1")
        .await
        .holds(206, "sh");
    for name in ["%70ath", "PATH", "x=1;path", "path=&to"] {
        get(&format!("{name}={secret}")).await.holds(200, "shared");
    }
    for [first, second] in [
        [&path, &secret],
        [&secret, &path],
        [&format!("{path}/../b"); 2],
    ] {
        get("")
            .query("path", first)
            .query("path", second)
            .await
            .error(403, "insufficient_scope");
    }
    assert!(ssh(&stack, link.token()).await.is_none());
}

#[tokio::test]
async fn the_longest_line_of_tokens_works_and_ends_with_its_first() {
    let frontend = Frontend::start(&[]).await;
    let (first, mut last) = (frontend.api(), frontend.api());
    for _ in 0..32 {
        last = mint(&last, json!({})).await;
    }
    last.get("/api/agent").await.ok();
    assert!(
        probe(&last)
            .await
            .error(403, "insufficient_scope")
            .contains("32")
    );
    revoke(&first, id_of(&first)).await.ok();
    last.get("/api/agent").await.error(401, "token_revoked");
}

#[tokio::test]
async fn without_auth_a_minted_token_is_not_the_operators() {
    let frontend = Frontend::start(&["--no-auth"]).await;
    let minted = mint(&frontend.api().anonymous(), json!({})).await;
    assert_eq!(claims(&minted)["sub"], "default");
}
