//! `switch_users`: an executor that is root, with the container's user as its default.

use serde_json::{Value, json};
use towline_tests::{Engine, Instance};

use super::{post, snapshot};

on_both!(work_runs_as_the_images_user_who_cannot_read_the_join_string);

async fn run_as(instance: &Instance, user: Option<&str>, command: &str) -> Value {
    let run = post(instance, "/exec").json(json!({"command": command, "user": user}));
    run.await.ok()
}

async fn switches_users(instance: &Instance) {
    assert_eq!(
        instance.shell("id -un; touch own; stat -c %U .").await,
        "app\napp\n"
    );
    let read = "cat /.towline/secret/join";
    assert_eq!(
        run_as(instance, Some("root"), read).await["stdout"],
        instance.join
    );
    assert_eq!(run_as(instance, None, read).await["returncode"], 1);
    let download = instance.download("/.towline/secret/join").await;
    download.error(500, "permission_denied");
}

async fn work_runs_as_the_images_user_who_cannot_read_the_join_string(engine: Engine) {
    let accounts =
        "printf '%s\\n' root:x:0:0::/:/bin/sh app:x:1000:1000::/tmp:/bin/sh >/etc/passwd";
    let image = engine.build("app", accounts, &["USER app"]).await;
    let frontend = engine.frontend(&[]).await;
    let api = frontend.api();
    let plain = api.launch(json!({"runtime_spec": {"rootfs": {"imageurl": image}}}));
    let plain = plain.await;
    let as_root = post(&plain, "/exec").json(json!({"command": "true", "user": "root"}));
    as_root.await.error(400, "cannot_switch_user");

    snapshot(&plain, "plain").await;
    let switching = api.launch(json!({"snapshot": "plain", "switch_users": true}));
    let switching = switching.await;
    switches_users(&switching).await;

    snapshot(&switching, "switching").await;
    switches_users(&api.launch(json!({"snapshot": "switching"})).await).await;
    let back = json!({"snapshot": "switching", "switch_users": false});
    let said = api
        .post("/api/agent")
        .json(back)
        .await
        .error(400, "invalid_field");
    assert!(said.contains("switch_users"), "{said}");
}
