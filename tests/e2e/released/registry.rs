//! A registry that the released frontend filled, opened by today's.

use serde_json::{Value, json};
use towline_tests::Build::Released;
use towline_tests::{Api, Database, Executor, Frontend, Workstation};

use super::stored::assert_keeps;

#[tokio::test]
#[ignore = "needs tests/released.sh and OpenSSH"]
async fn a_released_registry_in_sqlite_opens_whole() {
    opens_whole(Frontend::alone_of(Released, &[]).await).await;
}

#[tokio::test]
#[ignore = "needs tests/released.sh, OpenSSH and PostgreSQL"]
async fn a_released_registry_in_postgresql_opens_whole() {
    opens_whole(Frontend::node_of(Released, &Database::empty().await, &[]).await).await;
}

async fn mint(api: &Api, fields: Value) -> (Api, Value) {
    let mut minted = api.post("/api/tokens").json(fields).await.ok();
    let holder = api.with_token(minted["token"].as_str().unwrap());
    (holder, minted["jti"].take())
}

async fn listings(api: &Api) -> Value {
    let mut pages = Vec::new();
    for path in ["/api/agent", "/api/join-keys", "/api/ssh-keys"] {
        pages.push(api.get(path).await.ok());
    }
    pages.into()
}

async fn opens_whole(mut frontend: Frontend) {
    let released_executor = |join: &str| Executor::spawn(Executor::program(join).of(Released));
    let api = frontend.api();
    let fields = json!({"name": "箱", "namespace": "n", "labels": {"team": "é"}, "ttl": "1h"});
    let (seen, deleted) = (api.create_with(fields).await, api.create().await);
    deleted.delete().await.ok();
    let mut rotated = api.create().await;
    let outdated_join = rotated.join.clone();
    rotated.join = rotated.rotate().await.ok()["join"].as_str().unwrap().into();
    let key = json!({"labels": {"pool": "ci"}, "max_instances": 5, "ttl": "1h"});
    let key = api.post("/api/join-keys").json(key).await.ok();
    let join_key = key["join"].as_str().unwrap();

    let mut executors = [&*seen.join, join_key].map(released_executor);
    for executor in &executors {
        executor.process.logs("tunnel up").await;
    }
    // The workstation also learns the host key, and accepts no other afterwards.
    let workstation = Workstation::at(&frontend.ssh, &seen.id, "no password").await;
    workstation.register(&api).await;
    workstation.run("ssh box true").await;
    for executor in &mut executors {
        executor.process.stop().await;
    }

    let (narrow, _) = mint(&api, json!({"ttl": "1h", "instance": seen.id, "scope": ""})).await;
    let (revoked, jti) = mint(&api, json!({"ttl": "1h"})).await;
    let revoke = |api: &Api, fields| api.post("/api/tokens/revoke").json(fields);
    revoke(&api, json!({"jti": jti})).await.ok();
    let cut_off = frontend.caller(&["--tenant=other"]).await;
    let theirs = cut_off.create().await;
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    revoke(&cut_off, json!({"before": now})).await.ok();
    let signing_keys = frontend.command(&["signing-key", "rotate"]).output().await;
    let operator = frontend.caller(&["--tenant=0"]).await;

    // A restart first, so that the listings show only what was stored.
    frontend.stop().await;
    frontend.start_again().await;
    let before = listings(&operator).await;
    assert_eq!(before[0]["instances"].as_array().unwrap().len(), 4);
    frontend.upgrade().await;

    assert_keeps(&listings(&operator).await, &before);
    let list_keys = frontend.command(&["signing-key", "list"]);
    assert_eq!(list_keys.output().await, signing_keys);
    api.instance(&theirs.id)
        .get()
        .await
        .error(404, "instance_not_found");
    narrow.instance(&seen.id).get().await.ok();
    narrow
        .get("/api/agent")
        .await
        .error(403, "insufficient_scope");
    for ended in [revoked, cut_off] {
        ended.get("/api/agent").await.error(401, "token_revoked");
    }
    let executors = [&*seen.join, &*rotated.join, join_key].map(released_executor);
    for executor in &executors {
        executor.process.logs("tunnel up").await;
    }
    assert_eq!(workstation.run("ssh box echo by key").await, "by key\n");
    let mut late = released_executor(&deleted.join);
    assert_eq!(late.process.exit_code().await, Some(0));
    let _refused = released_executor(&outdated_join);
    frontend.process.logs("invalid_join").await;
}
