//! Tombstones, join keys and revocations that have outlived their use.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use sqlx::{AnyConnection, AssertSqlSafe, query_scalar, raw_sql};
use towline_tests::{Database, Executor, Frontend, Relay, until};

/// In microseconds.
const DAY: i64 = 24 * 3600 * 1_000_000;

async fn run(registry: &mut AnyConnection, sql: &str) {
    raw_sql(AssertSqlSafe(sql)).execute(registry).await.unwrap();
}

async fn texts(registry: &mut AnyConnection, sql: &'static str) -> Vec<String> {
    query_scalar(sql).fetch_all(registry).await.unwrap()
}

async fn tombstones(registry: &mut AnyConnection) -> Vec<String> {
    texts(registry, "SELECT id FROM tombstones ORDER BY id").await
}

/// A frontend prunes as it starts.
async fn restart(frontend: &mut Frontend) {
    frontend.stop().await;
    frontend.start_again().await;
}

fn join_of(created: &Value) -> &str {
    created["join"].as_str().unwrap()
}

/// Rows of every kind. Those whose ID begins with `kept` are still of use.
async fn fill(registry: &mut AnyConnection) {
    let since_1970 = std::time::UNIX_EPOCH.elapsed().unwrap().as_micros() as i64;
    let ago = |days: i64| since_1970 - days * DAY;
    let (ancient, made, old, recent, future) = (ago(90), ago(60), ago(31), ago(29), ago(-1));
    let sql = format!(
        "INSERT INTO join_keys (id, tenant, labels, secret_hash, created_at, expires_at) VALUES
            ('kept-lasting', 't', '{{}}', '', {made}, NULL),
            ('kept-recent', 't', '{{}}', '', {made}, {recent}),
            ('expired', 't', '{{}}', '', {made}, {old});
         INSERT INTO revoked_tokens (tenant, jti, revoked_at, expires_at) VALUES
            ('t', 'kept-foreign', {old}, NULL), ('t', 'kept-valid', {old}, {future}),
            ('t', 'expired', {old}, {recent});
         INSERT INTO tombstones (id, deleted_at, join_key) VALUES
            ('kept-by-age', {recent}, ''), ('kept-by-key', {old}, 'kept-lasting'),
            ('kept-by-some-key', {old}, NULL), ('before-every-key', {ancient}, NULL),
            ('of-an-expired-key', {old}, 'expired'), ('of-a-deleted-key', {old}, 'deleted');
         WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 2000)
         INSERT INTO tombstones (id, deleted_at, join_key) SELECT 'plain-' || n, {old}, '' FROM numbers"
    );
    run(registry, &sql).await;
}

async fn keeps_only_what_is_of_use(registry: &mut AnyConnection) {
    let kept = ["kept-by-age", "kept-by-key", "kept-by-some-key"];
    until("the stale tombstones are gone", async || {
        tombstones(registry).await.len() <= kept.len()
    })
    .await;
    assert_eq!(tombstones(registry).await, kept);
    let keys = texts(registry, "SELECT id FROM join_keys ORDER BY id").await;
    assert_eq!(keys, ["kept-lasting", "kept-recent"]);
    let revoked = texts(registry, "SELECT jti FROM revoked_tokens ORDER BY jti").await;
    assert_eq!(revoked, ["kept-foreign", "kept-valid"]);
}

#[tokio::test]
async fn stale_rows_are_deleted_and_no_others() {
    let mut frontend = Frontend::alone(&[]).await;
    let mut registry = frontend.registry().await;
    frontend.stop().await;
    fill(&mut registry).await;
    frontend.start_again().await;
    keeps_only_what_is_of_use(&mut registry).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nodes_that_prune_at_once_delete_the_same_rows_without_a_failure() {
    let database = Database::empty().await;
    let mut first = Frontend::node(&database, &[]).await;
    let mut registry = first.registry().await;
    first.stop().await;
    fill(&mut registry).await;
    let nodes = join_all([(); 3].map(|()| Frontend::node(&database, &[]))).await;
    keeps_only_what_is_of_use(&mut registry).await;
    for log in nodes.iter().map(|node| node.process.log()) {
        assert!(!log.contains("the registry failed"), "{log}");
    }
}

#[tokio::test]
async fn an_instance_that_was_deleted_long_ago_does_not_come_back() {
    let relay = Relay::start().await;
    let mut frontend = Frontend::start(&["--advertise", relay.address()]).await;
    let (api, mut registry) = (frontend.api(), frontend.registry().await);
    relay.forward_to(&frontend.tunnel);
    let key = async || api.post("/api/join-keys").json(json!({})).await.ok();
    let (working, ended, plain) = (key().await, key().await, api.create().await);
    let joins = [join_of(&working), join_of(&ended), &plain.join];
    let [mut of_working, of_ended, of_plain] =
        joins.map(|join| Executor::spawn(Executor::program(join)));
    for executor in [&of_working, &of_ended, &of_plain] {
        executor.process.logs("tunnel up").await;
    }

    // They are away, so none hears of its deletion.
    relay.refuse();
    relay.cut();
    for id in texts(&mut registry, "SELECT id FROM instances").await {
        api.instance(&id).delete().await.ok();
    }
    let ended = format!("/api/join-keys/{}", ended["key_id"].as_str().unwrap());
    api.call(Method::DELETE, &ended).await.ok();
    let age = format!(
        "UPDATE tombstones SET deleted_at = deleted_at - {}",
        31 * DAY
    );
    run(&mut registry, &age).await;
    restart(&mut frontend).await;
    until("two tombstones are gone", async || {
        tombstones(&mut registry).await.len() == 1
    })
    .await;

    relay.forward_to(&frontend.tunnel);
    assert_eq!(of_working.process.exit_code().await, Some(0));
    of_ended.process.logs("deleted or expired").await;
    of_plain.process.logs("is unknown here").await;
    assert_eq!(api.get("/api/agent").await.ok()["instances"], json!([]));
}
