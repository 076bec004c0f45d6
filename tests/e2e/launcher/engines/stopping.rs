//! Stop and start, and containers that end or come back behind the frontend's back.

use reqwest::Method;
use serde_json::json;
use towline_tests::{Build, Engine, Frontend, Podman};

use super::{act, counting_boots, failure, has_booted, post, snapshot};

on_both!(
    a_stop_is_graceful_and_a_start_keeps_the_files,
    a_container_that_ends_fails_until_it_is_back,
    sandboxes_come_back_after_a_shutdown_and_a_power_cut,
    a_released_container_gets_todays_executor_at_its_next_start,
);

async fn a_stop_is_graceful_and_a_start_keeps_the_files(engine: Engine) {
    let (before, frontend) = (engine.contents().await, engine.frontend(&[]).await);
    let saver =
        "trap 'sleep 1; echo saved > last; exit' TERM; echo boot >> boots; sleep 999 & wait";
    let fields = json!({
        "name": "盒 1", "labels": {"team": "a b"}, "runtime_spec": {"cmds": [["sh", "-c", saver]]},
    });
    let instance = frontend.api().launch(fields).await;
    has_booted(&instance, 1).await;
    let labels = engine.inspect(&instance).await["Config"]["Labels"].take();
    assert_eq!(labels["towline.name"], "盒 1");
    assert_eq!(labels["towline.label.team"], "a b");

    for _ in 0..2 {
        assert_eq!(act(&instance, "/stop").await, "stopped");
    }
    assert_eq!(engine.inspect(&instance).await["State"]["Running"], false);
    instance.list("/").await.error(409, "instance_stopped");
    let stopped = frontend.api().get("/api/agent?status=stopped").await.ok();
    assert_eq!(stopped["instances"][0]["instance_id"], instance.id);

    for _ in 0..2 {
        assert_eq!(act(&instance, "/start").await, "running");
    }
    assert_eq!(instance.shell("cat last").await, "saved\n");
    has_booted(&instance, 2).await;

    let stranger = frontend.caller(&["--tenant=other"]).await;
    for route in ["/stop", "/start", "/snapshots"] {
        let foreign = post(&stranger.instance(&instance.id), route).await;
        foreign.error(404, "instance_not_found");
        let unlaunched = post(&frontend.api().create().await, route).await;
        unlaunched.error(409, "not_launched");
    }
    let (once, twice) = tokio::join!(instance.delete(), instance.delete());
    assert_eq!(once.status.min(twice.status), 200);
    engine.comes_to_hold(&before).await;
    let log = frontend.process.log();
    assert!(!log.contains("cannot"), "{log}");
}

async fn a_container_that_ends_fails_until_it_is_back(engine: Engine) {
    let frontend = engine.frontend(&[]).await;
    let fields = json!({"runtime_spec": {"memory": 64, "cmds": counting_boots()}});
    let instance = frontend.api().launch(fields).await;
    let (name, docker) = (instance.container(), |args: &[&str]| engine.docker(args));
    has_booted(&instance, 1).await;

    instance.shell("! tail /dev/zero").await;
    docker(&["stop", &name]).output().await;
    let cause = failure(&instance).await;
    assert!(cause.starts_with("its container exited with"), "{cause}");
    docker(&["start", &name]).output().await;
    instance.becomes("running").await;
    has_booted(&instance, 2).await;

    docker(&["kill", &name]).output().await;
    failure(&instance).await;
    assert_eq!(act(&instance, "/start").await, "running");
    has_booted(&instance, 3).await;

    // The loss of its files is told, and not hidden by a fresh container.
    act(&instance, "/stop").await;
    docker(&["rm", "--volumes", &name]).output().await;
    assert_eq!(failure(&instance).await, "its container was removed");
    assert_eq!(act(&instance, "/start").await, "running");
    has_booted(&instance, 1).await;
}

async fn sandboxes_come_back_after_a_shutdown_and_a_power_cut(mut engine: Engine) {
    // A host takes its frontend down before its containers.
    let mut frontend = engine.frontend(&[]).await;
    let fields = json!({"runtime_spec": {"cmds": counting_boots()}});
    let api = frontend.api();
    let (running, stopped) = tokio::join!(api.launch(fields.clone()), api.launch(fields));
    has_booted(&running, 1).await;
    act(&stopped, "/stop").await;

    frontend.stop().await;
    engine.shut_down().await;
    engine.start_again().await;
    frontend.start_again().await;
    has_booted(&running, 2).await;
    running.becomes("running").await;

    engine.cut_power().await;
    engine.start_again().await;
    has_booted(&running, 3).await;
    running.becomes("running").await;
    assert_eq!(stopped.status().await, "stopped");
}

async fn a_released_container_gets_todays_executor_at_its_next_start(engine: Engine) {
    let image = engine.build("with-volume", "mkdir /data", &["VOLUME /data"]);
    let (image, before) = (image.await, engine.contents().await);
    let flags = engine.flags();
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    let mut frontend = Frontend::alone_of(Build::Released, &flags).await;
    let fields = json!({
        "env_vars": {"KEPT": "yes"}, "agent": {"command": "cat"},
        "runtime_spec": {"rootfs": {"imageurl": image}, "memory": 99, "cmds": counting_boots()},
    });
    let instance = frontend.api().launch(fields).await;
    instance.shell("echo volume > /data/a").await;

    frontend.upgrade().await;
    let fork = json!({"snapshot": snapshot(&instance, "old").await});
    let fork = frontend.api().launch(fork).await;
    act(&instance, "/stop").await;
    assert_eq!(act(&instance, "/start").await, "running");
    for instance in [&instance, &fork] {
        has_booted(instance, 2).await;
        let seen = instance.shell("echo $KEPT; cat /data/a").await;
        assert_eq!(seen, "yes\nvolume\n");
        instance.input(json!({"prompt": "hi"})).await.ok();
        let found = engine.inspect(instance).await;
        assert_eq!(found["HostConfig"]["Memory"], 99 << 20);
        assert!(!found.to_string().contains("towline1_"), "{found}");
    }

    // Another file, as after an upgrade that names its executor by version.
    let newer = engine.folder.path("executor-2");
    std::fs::copy(Podman::static_executor(), &newer).unwrap();
    frontend.stop().await;
    frontend.replace_flag("--launcher-executor", &newer);
    frontend.start_again().await;
    act(&instance, "/stop").await;
    act(&instance, "/start").await;
    has_booted(&instance, 3).await;
    let mounts = engine.inspect(&instance).await["Mounts"].to_string();
    assert!(mounts.contains(&newer), "{mounts}");

    let api = frontend.api();
    api.call(Method::DELETE, "/api/snapshots/old").await.ok();
    instance.delete().await.ok();
    fork.delete().await.ok();
    engine.comes_to_hold(&before).await;
}
