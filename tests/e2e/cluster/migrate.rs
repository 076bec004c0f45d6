//! From one frontend on SQLite to a cluster.

use serde_json::json;
use towline_tests::{Database, Frontend, Stack};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_deployed_executor_and_old_tokens_work_after_a_migration() {
    let (mut stack, relay) = Stack::relayed(&[], &[]).await;
    let (api, database) = (stack.frontend.api(), Database::empty().await);
    api.create_with(json!({"name": "büro", "labels": {"a": "1"}, "ttl": "1h"}))
        .await;
    api.post("/api/join-keys").await.ok();
    let keys = api.get("/api/join-keys").await.ok();
    let named = api.get("/api/agent").query("name", "büro").await.ok();
    let revoked = api
        .post("/api/tokens")
        .json(json!({"ttl": 3600}))
        .await
        .ok();
    api.post("/api/tokens/revoke")
        .json(json!({"jti": revoked["jti"]}))
        .await
        .ok();

    let migrate = stack.frontend.command(&["migrate", "--to", &database.url]);
    assert!(
        migrate
            .refusal()
            .await
            .contains("another frontend is using")
    );
    stack.frontend.stop().await;
    assert!(migrate.output().await.starts_with("Copied"));
    assert!(migrate.refusal().await.contains("give an empty one"));

    let holder = Frontend::node(&database, &[]).await;
    let entrance = Frontend::node(&database, &[]).await;
    relay.forward_to(&holder.tunnel);
    let api = entrance.api().with_token(api.token());
    let instance = api.instance(&stack.id);
    instance.becomes("running").await;
    instance
        .download(&stack.disk().write("note", "hello"))
        .await
        .holds(200, "hello");
    assert_eq!(api.get("/api/join-keys").await.ok(), keys);
    assert_eq!(
        api.get("/api/agent").query("name", "büro").await.ok(),
        named
    );
    let revoked = api.with_token(revoked["token"].as_str().unwrap());
    revoked.get("/api/agent").await.error(401, "token_revoked");
}
