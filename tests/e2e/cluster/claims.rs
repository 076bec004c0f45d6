//! Handshakes that race for one instance.

use sqlx::PgConnection;
use towline_tests::{Database, Executor, FakeExecutor, Frontend, until};

use super::{BY_NEWS, held_by_first, three};

/// Another node's claim, which is not yet committed.
async fn rival_claim(database: &Database, change: &'static str) -> PgConnection {
    let mut rival = database.connect().await;
    for sql in ["BEGIN", change] {
        sqlx::raw_sql(sql).execute(&mut rival).await.unwrap();
    }
    rival
}

async fn a_claim_waits(database: &Database) -> bool {
    waits(database, "tunnels", "INSERT%").await
}

/// Whether a statement that is `like` this waits for a row of `table`.
async fn waits(database: &Database, table: &str, like: &str) -> bool {
    let waiting = format!(
        "SELECT pid::TEXT FROM pg_locks JOIN pg_stat_activity USING (pid)
         WHERE relation = '{table}'::REGCLASS AND query LIKE '{like}' AND wait_event_type = 'Lock'"
    );
    !database.texts(&waiting).await.is_empty()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_claim_that_was_held_up_does_not_evict_a_later_executor() {
    let database = Database::empty().await;
    let nodes = three(&database, BY_NEWS).await;
    let (_executor, entrances) = held_by_first(&nodes).await;
    let change = "UPDATE tunnels SET epoch = 7, boot_id = 'later', boots = 'later'";
    let mut rival = rival_claim(&database, change).await;
    let mut doomed = Executor::spawn(Executor::program(&entrances[0].join));
    until("its claim waits", async || a_claim_waits(&database).await).await;
    doomed.process.kill().await;
    sqlx::raw_sql("COMMIT").execute(&mut rival).await.unwrap();
    until("its claim is over", async || {
        !a_claim_waits(&database).await
    })
    .await;
    // This waits for the claim's own lock.
    let holder = database
        .texts("SELECT boot_id FROM tunnels FOR UPDATE")
        .await;
    assert_eq!(holder, ["later"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_executor_whose_claim_loses_is_told_so_and_joins_at_its_next_try() {
    let database = Database::empty().await;
    let nodes = three(&database, BY_NEWS).await;
    let (mut first, entrances) = held_by_first(&nodes).await;
    let mut rival = rival_claim(&database, "UPDATE tunnels SET epoch = 7").await;
    let second = Executor::spawn(Executor::program(&entrances[0].join));
    until("its claim waits", async || a_claim_waits(&database).await).await;
    sqlx::raw_sql("COMMIT").execute(&mut rival).await.unwrap();
    assert_eq!(first.process.exit_code().await, Some(3));
    second.process.logs("tunnel up").await;
    let log = second.process.log();
    let (before, _) = log.split_once("tunnel up").unwrap();
    assert!(before.contains("changed during the handshake"), "{log}");
    entrances[1].info().await.ok();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_connection_that_is_welcomed_holds_the_instance() {
    let database = Database::empty().await;
    let nodes = three(&database, BY_NEWS).await;
    let instance = nodes[0].api().create().await;
    // A claim that takes a while would be overtaken by the next handshake, if it came after the welcome.
    for sql in [
        "CREATE FUNCTION dawdle() RETURNS TRIGGER LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(0.2); RETURN NEW; END'",
        "CREATE TRIGGER dawdle BEFORE INSERT ON tunnels FOR EACH ROW EXECUTE FUNCTION dawdle()",
    ] {
        database.run(sql).await;
    }
    drop(FakeExecutor::join(&instance).await);
    let mut second = FakeExecutor::join(&instance).await;
    let entrance = nodes[1].api().instance(&instance.id);
    let _waiting = entrance.info().begin().await;
    second.accept().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_instance_whose_tunnel_is_on_record_is_no_longer_pending() {
    let database = Database::empty().await;
    let node = Frontend::node(&database, &[]).await;
    let instance = node.api().create().await;
    database
        .run("INSERT INTO tunnels SELECT id, NULL, 1, 'a', 'a', 'some', '' FROM instances")
        .await;
    assert_eq!(instance.status().await, "disconnected");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_claim_of_an_executor_that_died_in_its_handshake_is_given_up() {
    let database = Database::empty().await;
    let nodes = three(&database, &[BY_NEWS, &["--log-level=debug"]].concat()).await;
    let (_executor, entrances) = held_by_first(&nodes).await;
    let mut rival = rival_claim(&database, "UPDATE tunnels SET epoch = epoch").await;
    let mut doomed = Executor::spawn(Executor::program(&entrances[0].join));
    until("its claim waits", async || a_claim_waits(&database).await).await;
    doomed.process.kill().await;
    nodes[0]
        .process
        .logs("no tunnel came of a connection")
        .await;
    sqlx::raw_sql("COMMIT").execute(&mut rival).await.unwrap();
    let given_up = "SELECT epoch::TEXT FROM tunnels WHERE node IS NULL";
    until("no node holds it", async || {
        database.texts(given_up).await == ["2"]
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_absent_instance_that_is_claimed_just_as_it_lapses_is_kept() {
    let database = Database::empty().await;
    let node = Frontend::node(&database, &[BY_NEWS, &["--join-key-absence=1s"]].concat()).await;
    let instance = node.api().create().await;
    let held = "INSERT INTO tunnels SELECT instances.id, nodes.id, 1, 'a', 'a', 'some', '' FROM instances, nodes";
    database.run(held).await;
    database.run("UPDATE instances SET join_key = 'some'").await;

    let mut rival = rival_claim(&database, "SELECT FROM instances FOR SHARE").await;
    database.run("UPDATE tunnels SET node = NULL").await;
    let lapse_waits = async || waits(&database, "instances", "%").await;
    until("its lapse waits", lapse_waits).await;
    let claim = "UPDATE tunnels SET node = (SELECT id FROM nodes), epoch = 2; COMMIT";
    sqlx::raw_sql(claim).execute(&mut rival).await.unwrap();
    until("its lapse goes on", async || !lapse_waits().await).await;
    let kept = database.texts("SELECT id FROM instances FOR UPDATE").await;
    assert_eq!(kept, [instance.id]);
}
