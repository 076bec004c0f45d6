//! Stored data opens in later releases.

use serde_json::json;
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{AssertSqlSafe, Connection, SqlStr, SqliteConnection};
use towline_tests::{Executor, Folder, Frontend};

const FIRST_FORMAT: &str =
    include_str!("../../../frontend-proxy/migrations/0001_instances_and_keys.sql");

/// Replaces the registry with one in the first format that holds the same rows.
async fn rewrite_in_first_format(state: &Folder) {
    let (current, old) = (state.path("registry.db"), state.write("old.db", ""));
    let sql = SqlStr::from_static(FIRST_FORMAT);
    let name = "instances and keys".into();
    let first = Migration::new(1, name, MigrationType::Simple, sql, false);
    let checksum = hex::encode(&first.checksum[..8]);
    assert_eq!(
        checksum, "aa5749dc22da6b74",
        "a released migration was edited"
    );

    let url = format!("sqlite:{old}");
    let mut database = SqliteConnection::connect(&url).await.unwrap();
    let migrator = Migrator::with_migrations(vec![first]);
    migrator.run(&mut database).await.unwrap();
    let copy = sqlx::raw_sql(AssertSqlSafe(format!(
        "ATTACH '{current}' AS source;
         INSERT INTO main.instances SELECT id, tenant, namespace, name, labels, secret_hash,
             created_at, last_seen, executor_version FROM source.instances;
         INSERT INTO main.tombstones SELECT id, deleted_at FROM source.tombstones;
         INSERT INTO main.keys SELECT purpose, generation, material, created_at FROM source.keys;"
    )));
    copy.execute(&mut database).await.unwrap();
    database.close().await.unwrap();
    assert!(!state.has("registry.db-wal"));
    std::fs::rename(old, current).unwrap();
}

#[tokio::test]
async fn a_registry_in_the_first_format_opens_whole() {
    let mut frontend = Frontend::alone(&[]).await;
    let api = frontend.api();
    let fields = json!({"name": "箱", "namespace": "n", "labels": {"team": "search"}});
    let (seen, deleted) = (api.create_with(fields).await, api.create().await);
    api.create().await;
    deleted.delete().await.ok();
    Executor::join(&seen, &[]).await.process.stop().await;
    frontend.process.logs("tunnel down").await;
    let before = api.get("/api/agent").await.ok();
    frontend.stop().await;

    rewrite_in_first_format(&frontend.state).await;
    frontend.start_again().await;
    // The token, the join strings and the authority that they pin are those from before.
    assert_eq!(api.get("/api/agent").await.ok(), before);
    let _executor = Executor::join(&seen, &[]).await;
    let mut late = Executor::spawn(Executor::program(&deleted.join));
    assert_eq!(late.process.exit_code().await, Some(0));
    api.post("/api/join-keys").await.ok();
    api.create_with(json!({"ttl": 60})).await;
}
