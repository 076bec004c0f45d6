//! Snapshots, and the forks that start from them.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;
use towline_tests::{Engine, Program};

use super::{act, failure, post, snapshot};

on_both!(
    forks_have_their_parents_files_and_settings_and_outlive_it,
    no_other_tenant_can_start_a_snapshot_and_it_holds_no_join_string,
);

async fn forks_have_their_parents_files_and_settings_and_outlive_it(engine: Engine) {
    let script = "mkdir /home; echo image > /home/stale; chown 7 /home";
    let image = engine.build("with-volume", script, &["VOLUME /home"]).await;
    let (before, frontend) = (engine.contents().await, engine.frontend(&[]).await);
    let api = frontend.api();
    let fields = json!({
        "name": "parent", "labels": {"role": "parent"}, "workspace": "/home",
        "env_vars": {"A": "1", "B": "2"}, "agent": {"command": "cat"},
        "runtime_spec": {"rootfs": {"imageurl": image, "user": "7"}, "memory": 99},
    });
    let parent = api.launch(fields).await;
    parent
        .shell("rm stale; echo volume > a; echo layer > /tmp/b")
        .await;
    let turn = json!({"prompt": "remember", "session_id": "s"});
    parent.input(turn).await.ok();
    let id = snapshot(&parent, "基线 1").await;
    parent.shell("echo later > a").await;

    let fields = [&*id, "基线 1"].map(|it| json!({"snapshot": it, "env_vars": {"B": "3"}}));
    let forks = join_all(fields.map(|fields| api.launch(fields))).await;
    let look = "ls; cat a /tmp/b; echo $A$B; id -u; echo mine > a; touch c";
    for fork in &forks {
        assert_eq!(fork.shell(look).await, "a\nvolume\nlayer\n13\n7\n");
        let session = fork.call(Method::GET, "/sessions/s").await.ok();
        assert!(session.to_string().contains("remember"), "{session}");
        let found = engine.inspect(fork).await;
        assert_eq!(found["HostConfig"]["Memory"], 99 << 20);
        assert!(!found["Config"]["Labels"].to_string().contains("parent"));
    }
    let other_user = json!({"snapshot": id, "runtime_spec": {"rootfs": {"user": "8"}}});
    let refused = api.post("/api/agent").json(other_user).await;
    assert!(refused.error(400, "invalid_field").contains("user"));

    // Of a fork, and of one that is stopped.
    act(&forks[0], "/stop").await;
    let second = snapshot(&forks[0], "").await;
    parent.delete().await.ok();
    let delete = |id: &str| api.call(Method::DELETE, &format!("/api/snapshots/{id}"));
    delete(&id).await.ok();
    delete(&id).await.error(404, "snapshot_not_found");
    act(&forks[0], "/start").await;
    for fork in &forks {
        assert_eq!(fork.shell("cat a").await, "mine\n");
        fork.delete().await.ok();
    }
    let grandchild = api.launch(json!({"snapshot": second})).await;
    assert_eq!(grandchild.shell("cat a; echo $B").await, "mine\n3\n");
    delete(&second).await.ok();
    grandchild.delete().await.ok();
    engine.comes_to_hold(&before).await;
}

async fn no_other_tenant_can_start_a_snapshot_and_it_holds_no_join_string(engine: Engine) {
    let frontend = engine.frontend(&["--max-tenant-snapshots=2"]).await;
    let (api, other) = (frontend.api(), frontend.caller(&["--tenant=other"]).await);
    let parent = api.launch(json!({"env_vars": {"A": "findable"}})).await;
    let id = snapshot(&parent, "base").await;
    let take = |name| post(&parent, "/snapshots").json(json!({"name": name}));
    take("base").await.error(409, "name_taken");
    take("second").await.ok();
    take("third").await.error(429, "snapshot_quota");
    let listed = api.get("/api/snapshots").await.ok()["snapshots"].take();
    assert_eq!(listed.as_array().unwrap().len(), 2);
    assert_eq!(listed[0]["snapshot_id"], id);
    assert_eq!(listed[0]["image"], Engine::IMAGE);

    assert_eq!(
        other.get("/api/snapshots").await.ok()["snapshots"],
        json!([])
    );
    for name in [&*id, "base"] {
        let fork = other.post("/api/agent").json(json!({"snapshot": name}));
        fork.await.error(404, "snapshot_not_found");
        let delete = other.call(Method::DELETE, &format!("/api/snapshots/{name}"));
        delete.await.error(404, "snapshot_not_found");
    }
    let image = format!("localhost/towline-snapshot:{id}");
    let digest = engine.docker(&["image", "inspect", "--format={{.Id}}", &image]);
    let digest = digest.output().await;
    for name in [&image, digest.trim(), &digest[7..19]] {
        let fields = json!({"runtime_spec": {"rootfs": {"imageurl": name}}});
        let cause = failure(&other.create_with(fields).await).await;
        assert!(cause.contains("is a snapshot"), "{cause}");
    }

    let (saved, unpacked) = (engine.folder.path("saved"), engine.folder.directory("x"));
    engine
        .docker(&["save", "-o", &saved, &image])
        .output()
        .await;
    let script = r#"tar -xf "$1" -C "$2"; find "$2" -type f -exec gzip -cdf {} + > "$1""#;
    let unpack = Program::system("sh").args(&["-ec", script, "sh", &saved, &unpacked]);
    unpack.output().await;
    let saved = String::from_utf8_lossy(&engine.folder.read("saved")).into_owned();
    assert!(saved.contains("findable") && saved.contains("BusyBox"));
    assert!(!saved.contains(&parent.join));
}
