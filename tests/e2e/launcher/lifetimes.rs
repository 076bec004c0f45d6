//! `ttl`, renewing, label queries, and when an instance was last seen.

use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{Call, Executor, Frontend, Instance, Stack};

fn renew(instance: &Instance) -> Call {
    instance.call(Method::POST, "/renew")
}

async fn field(instance: &Instance, name: &str) -> Value {
    instance.get().await.ok()["instance"][name].take()
}

#[tokio::test]
async fn an_instance_is_deleted_when_its_ttl_ends_and_no_other_is() {
    let frontend = Frontend::start(&[]).await;
    let api = frontend.api();
    let lasting = [
        api.create().await,
        api.create_with(json!({"ttl": "1h"})).await,
    ];
    api.create_with(json!({"name": "a", "ttl": 0.1}))
        .await
        .disappears()
        .await;
    api.create_with(json!({"name": "a"})).await;
    assert!(field(&lasting[0], "expires_at").await.is_null());
    assert!(field(&lasting[1], "expires_at").await.is_string());
}

#[tokio::test]
async fn the_executor_of_an_expired_instance_exits_cleanly() {
    let mut stack = Stack::start().await;
    renew(&stack).query("ttl", "100ms").await.ok();
    assert_eq!(stack.executor.process.exit_code().await, Some(0));
    renew(&stack).await.error(404, "instance_not_found");
    let mut late = Executor::spawn(Executor::program(&stack.join));
    assert_eq!(late.process.exit_code().await, Some(0));
}

#[tokio::test]
async fn renewing_moves_the_end_or_takes_it_away() {
    let frontend = Frontend::start(&[]).await;
    let instance = frontend.api().create_with(json!({"ttl": 3600})).await;
    let mut end = field(&instance, "expires_at").await;
    for call in [
        renew(&instance).query("ttl", "7200"),
        renew(&instance).json(json!({"ttl": "3h"})),
    ] {
        let later = call.await.ok()["expires_at"].take();
        assert!(later.as_str() > end.as_str());
        assert_eq!(field(&instance, "expires_at").await, later);
        end = later;
    }
    renew(&instance).await.ok();
    assert!(field(&instance, "expires_at").await.is_null());
}

#[tokio::test]
async fn a_bad_or_foreign_renewal_changes_nothing() {
    let frontend = Frontend::start(&[]).await;
    let instance = frontend.api().create_with(json!({"ttl": 3600})).await;
    let end = field(&instance, "expires_at").await;
    for ttl in [json!(0), json!(-1), json!("soon"), json!(1e30), json!(true)] {
        let query = renew(&instance).query("ttl", &ttl.to_string());
        query.await.error(400, "invalid_parameter");
        for call in [renew(&instance), frontend.api().post("/api/agent")] {
            let message = call
                .json(json!({"ttl": ttl}))
                .await
                .error(400, "invalid_json");
            assert!(message.contains("ttl"), "{message}");
        }
    }
    let misspelt = renew(&instance).json(json!({"tll": 60}));
    misspelt.await.error(400, "invalid_json");
    let other = instance.with_token(&frontend.token(&["--tenant=other"]).await);
    renew(&other).await.error(404, "instance_not_found");
    let own = instance.with_token(&frontend.token(&["--instance", &instance.id]).await);
    renew(&own).await.error(403, "insufficient_scope");
    assert_eq!(field(&instance, "expires_at").await, end);
}

#[tokio::test]
async fn a_ttl_outlasts_a_crash() {
    let mut frontend = Frontend::start(&[]).await;
    let instance = frontend.api().create_with(json!({"ttl": 1})).await;
    frontend.kill().await;
    frontend.start_again().await;
    instance.disappears().await;
}

#[tokio::test]
async fn labels_are_matched_as_text_and_all_together() {
    let frontend = Frontend::start(&[]).await;
    let api = frontend.api();
    for (name, labels) in [
        ("a", json!({"team": "搜索", "expr": "x=1&y='%'"})),
        ("b", json!({"team": "搜索", "gpu": ""})),
        ("c", json!({"team": "Search"})),
    ] {
        api.create_with(json!({"name": name, "labels": labels}))
            .await;
    }
    for (labels, expected) in [
        (&["team"][..], "abc"),
        (&["team=搜索"], "ab"),
        (&["team=搜索", "gpu="], "b"),
        (&["expr=x=1&y='%'"], "a"),
        (&["team=%"], ""),
        (&["team=search"], ""),
    ] {
        let list = api.get("/api/agent");
        let list = labels
            .iter()
            .fold(list, |list, one| list.query("label", one));
        let found = list.await.ok();
        let found = found["instances"].as_array().unwrap().iter();
        let names: String = found.map(|one| one["name"].as_str().unwrap()).collect();
        assert_eq!(names, expected, "{labels:?}");
    }
}

#[tokio::test]
async fn the_last_sighting_shows_at_once_and_reads_the_same_after_a_restart() {
    let mut stack = Stack::start().await;
    stack.executor.process.stop().await;
    stack.frontend.holder().logs("tunnel down").await;
    if stack.frontend.is_cluster() {
        // The holder has yet to tell the database.
        stack.becomes("disconnected").await;
    }
    let before = stack.get().await.ok();
    assert_eq!(before["instance"]["status"], "disconnected");
    assert!(before["instance"]["executor_version"].is_string());
    stack.frontend.stop().await;
    stack.frontend.start_again().await;
    assert_eq!(stack.get().await.ok(), before);
}

#[tokio::test]
async fn a_frontend_that_has_lost_its_launcher_leaves_an_idle_sandbox_in_use() {
    let frontend = Frontend::alone(&[]).await;
    let instance = frontend.api().create().await;
    let _executor = Executor::join(&instance, &[]).await;
    let launch = "INSERT INTO launches (instance_id, engine, phase, boot, attended_at, idle_stop)
        SELECT id, 'gone', 'ready', '{}', 0, 1 FROM instances";
    let mut registry = frontend.registry().await;
    sqlx::raw_sql(launch).execute(&mut registry).await.unwrap();
    // Its end shows that several rounds of upkeep have passed.
    let witness = frontend.api().create_with(json!({"ttl": 2})).await;
    witness.disappears().await;
    assert_eq!(instance.status().await, "running");
}
