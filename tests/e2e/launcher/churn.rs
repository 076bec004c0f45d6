//! Executors that join while instances are deleted.

use std::cell::Cell;

use futures_util::future::join_all;
use serde_json::json;
use towline_tests::{Database, Executor, FakeExecutor, Frontend, until};

const CALLERS: usize = 16;

#[tokio::test]
async fn executors_join_while_sixteen_callers_delete_other_instances() {
    let frontend = Frontend::start(&[]).await;
    let api = frontend.api();
    let instance = api.create().await;
    let key = api.post("/api/join-keys").json(json!({})).await.ok();
    let (deleted, is_over) = (Cell::new(0), Cell::new(false));
    let churn = [(); CALLERS].map(async |()| {
        while !is_over.get() {
            api.create().await.delete().await.ok();
            deleted.set(deleted.get() + 1);
        }
    });
    let joins = async {
        until("the callers are at work", async || deleted.get() > CALLERS).await;
        let joins = [&instance.join, key["join"].as_str().unwrap()];
        let _executors = joins.map(|join| Executor::spawn(Executor::program(join)));
        until("both executors have joined", async || {
            let running = api.get("/api/agent?status=running").await.ok();
            running["instances"].as_array().unwrap().len() == 2
        })
        .await;
        instance.info().await.ok();
        is_over.set(true);
    };
    tokio::join!(join_all(churn), joins);
}

#[tokio::test]
async fn an_executor_that_joins_as_its_instance_is_deleted_keeps_no_tunnel() {
    // So that no tunnel ends merely because the stand-in is silent.
    let frontend = Frontend::start(&["--tunnel-timeout=1h"]).await;
    let api = frontend.api();
    let races = [(); CALLERS].map(async |()| {
        for _ in 0..4 {
            let instance = api.create().await;
            let ((executor, head), deleted) =
                tokio::join!(FakeExecutor::ask_to_join(&instance), instance.delete());
            deleted.ok();
            if head.starts_with("HTTP/1.1 101") {
                executor.is_dropped().await;
            }
        }
    });
    join_all(races).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn deletions_that_wait_for_their_rows_leave_a_connection_for_a_join() {
    let database = Database::empty().await;
    let node = Frontend::node(&database, &[]).await;
    let api = node.api();
    let doomed = join_all([(); CALLERS].map(|()| api.create())).await;
    let mut rival = database.connect().await;
    let lock = sqlx::raw_sql("BEGIN; SELECT FROM instances FOR UPDATE");
    lock.execute(&mut rival).await.unwrap();
    let instance = api.create().await;
    let _deletions = join_all(doomed.iter().map(|one| one.delete().begin())).await;
    let waiting = "SELECT pid::TEXT FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event_type = 'Lock'";
    until("the deletions wait", async || {
        database.texts(waiting).await.len() >= 6
    })
    .await;
    let mut executor = FakeExecutor::join(&instance).await;
    let _request = instance.info().begin().await;
    executor.accept().await;
}
