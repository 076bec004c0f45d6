//! A frontend that is killed in the middle of each step, a cluster whose driver is, and one
//! that shares its database and its engine with another.

use std::time::Duration;

use reqwest::Method;
use serde_json::json;
use tokio::time::sleep;
use towline_tests::{Api, Call, Database, Engine, Frontend, until};

use super::{act, post, snapshot};

on_both!(
    each_step_is_finished_after_a_kill_and_nothing_leaks,
    any_node_will_do_and_another_takes_over_from_the_driver,
    a_registry_in_another_schema_of_the_database_removes_nothing,
);

/// Sends `call`, and kills the frontend `after` so many milliseconds, whatever has come of it.
async fn interrupt(frontend: &mut Frontend, call: Call, after: u64) {
    let sent = tokio::spawn(call.unheeded());
    sleep(Duration::from_millis(after)).await;
    frontend.kill().await;
    sent.abort();
    frontend.start_again().await;
}

async fn delete_snapshots(api: &Api) {
    let listed = api.get("/api/snapshots").await.ok();
    for snapshot in listed["snapshots"].as_array().unwrap() {
        let path = format!(
            "/api/snapshots/{}",
            snapshot["snapshot_id"].as_str().unwrap()
        );
        api.call(Method::DELETE, &path).await.ok();
    }
}

async fn each_step_is_finished_after_a_kill_and_nothing_leaks(engine: Engine) {
    let image = engine.build("with-volume", "mkdir /data", &["VOLUME /data"]);
    let (image, before) = (image.await, engine.contents().await);
    let flags = engine.flags();
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    let mut frontend = Frontend::alone(&flags).await;
    let api = frontend.api();
    for after in [40, 130, 300] {
        let launch = async |frontend: &mut Frontend, key: &str, fields| {
            let create = || api.post("/api/agent").header("idempotency-key", key);
            interrupt(frontend, create().json(json!(fields)), after).await;
            let made = create().json(fields).await.ok();
            let instance = api.instance(made["instance_id"].as_str().unwrap());
            let record = instance.settles().await;
            assert_ne!(record["status"], "failed", "{record}");
            instance
        };
        let fields = json!({"runtime_spec": {"rootfs": {"imageurl": image, "user": "7"}}});
        let parent = launch(&mut frontend, "parent", fields).await;
        parent.shell("echo kept > a").await;

        for route in ["/stop", "/start", "/snapshots"] {
            interrupt(&mut frontend, post(&parent, route), after).await;
            post(&parent, route).await.ok();
        }
        assert_eq!(parent.shell("cat a").await, "kept\n");
        let fields = json!({"snapshot": snapshot(&parent, "").await});
        let fork = launch(&mut frontend, "fork", fields).await;
        assert_eq!(fork.shell("cat a").await, "kept\n");

        delete_snapshots(&api).await;
        interrupt(&mut frontend, parent.delete(), after).await;
        parent.delete().await;
        fork.delete().await.ok();
        assert_eq!(api.get("/api/agent").await.ok()["instances"], json!([]));
    }
    engine.comes_to_hold(&before).await;
}

async fn any_node_will_do_and_another_takes_over_from_the_driver(engine: Engine) {
    let (before, database) = (engine.contents().await, Database::empty().await);
    // It holds the tunnels, and has no engine.
    let holder = Frontend::node(&database, &["--node-lease=3s"]).await;
    let templates = format!("[base]\nimage = '{}'\nwarm = 1", Engine::IMAGE);
    let templates = engine.folder.write("templates.toml", templates);
    let mut flags = engine.flags();
    flags.push(format!("--advertise={}", holder.tunnel));
    flags.push(format!("--launcher-templates={templates}"));
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    let mut driver = Frontend::node(&database, &flags).await;
    let mut second = Frontend::node(&database, &flags).await;

    let ready =
        async || second.api().get("/api/templates").await.ok()["templates"][0]["ready"] == 1;
    until("the pool is full", ready).await;
    let made = second
        .api()
        .launch(json!({"template": "base", "idle_stop": 2}))
        .await;
    let instance = holder.api().instance(&made.id);
    made.shell("echo kept > a").await;
    let id = snapshot(&instance, "").await;
    instance.becomes("stopped").await;

    driver.kill().await;
    assert_eq!(made.shell("cat a").await, "kept\n");
    assert_eq!(act(&instance, "/stop").await, "stopped");
    assert_eq!(act(&instance, "/start").await, "running");
    let fork = second
        .api()
        .launch(json!({"snapshot": id, "idle_stop": 600}))
        .await;
    assert_eq!(fork.shell("cat a").await, "kept\n");

    delete_snapshots(&holder.api()).await;
    for id in [&made.id, &fork.id] {
        holder.api().instance(id).delete().await.ok();
    }
    engine.folder.write("templates.toml", "");
    second.process.signal(nix::sys::signal::Signal::SIGHUP);
    engine.comes_to_hold(&before).await;
}

async fn a_registry_in_another_schema_of_the_database_removes_nothing(engine: Engine) {
    let flags = engine.flags();
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    let node = async || Frontend::node(&Database::empty().await, &flags).await;
    let (one, other) = tokio::join!(node(), node());
    // Each hears of the other's launch, and finds no row for it.
    let first = one.api().launch(json!({})).await;
    let second = other.api().launch(json!({})).await;
    for instance in [first, second] {
        instance.shell("echo kept > a").await;
        assert_eq!(act(&instance, "/stop").await, "stopped");
        assert_eq!(act(&instance, "/start").await, "running");
        assert_eq!(instance.shell("cat a").await, "kept\n");
    }
}
