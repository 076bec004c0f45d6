//! Handshakes that race for one instance.

use sqlx::PgConnection;
use towline_tests::{Database, Executor, StandIn, until};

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
    let waiting = "SELECT pid::TEXT FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE relation = 'tunnels'::REGCLASS AND query LIKE 'INSERT%' AND wait_event_type = 'Lock'";
    !database.texts(waiting).await.is_empty()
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
    drop(StandIn::join(&instance).await);
    let mut second = StandIn::join(&instance).await;
    let entrance = nodes[1].api().instance(&instance.id);
    let _waiting = entrance.info().begin().await;
    second.accept().await;
}
