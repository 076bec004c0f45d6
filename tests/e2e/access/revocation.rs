//! Ending tokens early.

use serde_json::json;
use towline_tests::{Frontend, Stack};

use super::{Streams, claims, id_of, mint, now, probe, revoke, ssh};

#[tokio::test]
async fn revoking_ends_a_tokens_descendants_and_their_streams_and_no_others() {
    let stack = Stack::start().await;
    let (parent, sibling) = (
        mint(&stack.api, json!({})).await,
        mint(&stack.api, json!({})).await,
    );
    let grandchild = mint(&mint(&parent, json!({})).await, json!({})).await;
    let doomed = Streams::open(&stack, grandchild.token()).await;
    let mut spared = Streams::open(&stack, sibling.token()).await;

    let typed = format!(
        "{}\r\n",
        claims(&parent)["jti"].as_str().unwrap().to_uppercase()
    );
    revoke(&stack.api, json!({"jti": typed})).await.ok();
    for api in [&parent, &grandchild] {
        probe(api).await.error(401, "token_revoked");
    }
    doomed.end().await;
    assert!(ssh(&stack, parent.token()).await.is_none());
    spared.are_open(&stack).await;
}

#[tokio::test]
async fn before_ends_a_tenants_earlier_tokens_and_all_minted_from_them() {
    let stack = Stack::start().await;
    let (old, frontend) = (&stack.api, &stack.frontend);
    let stranger = frontend.caller(&["--tenant=b"]).await;
    let streams = Streams::open(&stack, old.token()).await;
    let between = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let (new, late_child) = (frontend.caller(&[]).await, mint(old, json!({})).await);

    revoke(&new, json!({"before": between})).await.ok();
    revoke(&new, json!({"before": 1})).await.ok();
    for api in [old, &late_child] {
        probe(api).await.error(401, "token_revoked");
    }
    streams.end().await;

    // A clock that runs ahead does not shut the tenant out.
    revoke(&new, json!({"before": now() + 100})).await.ok();
    probe(&new).await.error(401, "token_revoked");
    probe(&frontend.caller(&[]).await).await.ok();
    probe(&stranger).await.ok();
}

#[tokio::test]
async fn only_the_operator_revokes_another_tenants_tokens_and_a_restart_forgets_nothing() {
    let mut frontend = Frontend::start(&[]).await;
    let (api, operator) = (frontend.api(), frontend.caller(&["--tenant=0"]).await);
    let stranger = frontend.caller(&["--tenant=b"]).await;
    for target in [&api, &operator] {
        revoke(&stranger, id_of(target)).await.ok();
        probe(target).await.ok();
    }
    let all_of = |tenant| json!({"before": now() + 1, "tenant": tenant});
    revoke(&api, all_of("b"))
        .await
        .error(403, "insufficient_scope");

    revoke(&operator, all_of("b")).await.ok();
    probe(&api).await.ok();
    revoke(&operator, id_of(&api)).await.ok();
    frontend.kill().await;
    frontend.start_again().await;
    for api in [&api, &stranger] {
        probe(api).await.error(401, "token_revoked");
    }
    probe(&operator).await.ok();
}

#[tokio::test]
async fn a_bad_revocation_is_refused_and_ends_nothing() {
    let frontend = Frontend::start(&[]).await;
    let api = frontend.api();
    for fields in [
        json!({}),
        json!({"jti": "a", "before": now()}),
        json!({"jti": ""}),
        json!({"jti": "a\0"}),
        json!({"jti": api.token()}),
        json!({"jti": "a", "tenant": ""}),
        json!({"before": now() * 1000}),
        json!({"before": -1}),
    ] {
        let message = revoke(&api, fields).await.error(400, "invalid_field");
        assert!(!message.contains(api.token()));
    }
    probe(&api).await.ok();
}

#[tokio::test]
async fn revocations_are_bounded_and_go_once_they_cannot_matter() {
    let frontend = Frontend::start(&[]).await;
    let (api, mut registry) = (frontend.api(), frontend.registry().await);
    let (live, expired) = (
        mint(&api, json!({})).await,
        "00000000-0000-4000-8000-000000000000.1000",
    );
    revoke(&api, json!({"jti": expired})).await.ok();
    revoke(&api, id_of(&live)).await.ok();
    let kept = || sqlx::query_scalar::<_, String>("SELECT jti FROM revoked_tokens");
    let only_live = json!([claims(&live)["jti"]]);
    assert_eq!(
        json!(kept().fetch_all(&mut registry).await.unwrap()),
        only_live
    );

    let fill = sqlx::query(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 9999)
         INSERT INTO revoked_tokens SELECT 'default', i, 0, NULL FROM n",
    );
    fill.execute(&mut registry).await.unwrap();
    revoke(&api, json!({"jti": "more"}))
        .await
        .error(409, "too_many_revocations");
    revoke(&api, json!({"before": now() - 3600})).await.ok();
    assert_eq!(
        json!(kept().fetch_all(&mut registry).await.unwrap()),
        only_live
    );
    probe(&live).await.error(401, "token_revoked");
}
