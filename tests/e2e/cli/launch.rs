//! A launched sandbox's life, on a real Podman.

use serde_json::Value;
use towline_tests::{Engine, Frontend, free_port, until};

use super::User;

/// With `$IMAGE` as the engine's image.
fn user_of(frontend: &Frontend) -> User {
    let mut user = User::calling(frontend);
    user.set("IMAGE", Engine::IMAGE);
    user
}

async fn object(user: &User, command: &str) -> Value {
    serde_json::from_str(&user.runs(&format!("towline --json {command}")).await).unwrap()
}

#[tokio::test]
#[ignore = "needs Podman, tests/docker.sh fetch and tests/static-executor.sh"]
async fn a_sandbox_is_launched_with_every_option_forked_stopped_and_started() {
    let engine = Engine::start("podman").await;
    let frontend = engine.frontend(&[]).await;
    let mut user = user_of(&frontend);
    user.set("PORT", free_port().to_string());
    let create = r#"towline create box --image $IMAGE --user 1234 --cpu 0.5 --memory 96MB \
        --processes 64 --workspace /home/w --env 'WHO=a b' --network default \
        --agent 'tr a-z A-Z' --agent-protocol text --probe-port $PORT \
        --cmd 'exec httpd -f -p 127.0.0.1:$PORT' --env PORT=$PORT \
        --cmd 'trap "sleep 0.2; echo saved >>saves; exit" TERM; echo "$WHO"; while :; do sleep 1; done'"#;
    let id = user.runs(create).await;
    let top = object(&user, "top box").await;
    assert_eq!(top["instance"]["instance_id"], id.trim());
    assert_eq!(top["instance"]["status"], "running");
    assert_eq!(top["stats"]["cpu_limit"], 0.5);
    assert_eq!(top["stats"]["memory_limit"], 96 << 20);
    let inside = "towline exec box 'id -u; pwd; cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max 2>&-; true'";
    assert_eq!(user.runs(inside).await, "1234\n/home/w\n64\n");
    assert_eq!(user.runs("towline ask box hello").await.trim(), "HELLO");
    assert!(user.runs("towline logs box").await.ends_with(" | a b\n"));

    user.runs("towline snapshot create box ready; towline stop box")
        .await;
    assert!(user.runs("towline list").await.contains("box   stopped"));
    user.is_told("towline ps box", "towline start").await;
    assert_eq!(object(&user, "start box").await["status"], "running");
    assert_eq!(user.runs("towline cp box:saves -").await, "saved\n");
    let running = user.runs("towline ps box").await;
    assert_eq!(running.matches("running").count(), 2, "{running}");

    // On the host's network, the fork needs its parent's port.
    user.runs("towline delete box; towline create fork --snapshot ready --env WHO=c")
        .await;
    let inside = user.runs("towline exec fork 'echo $WHO; pwd; ls'").await;
    assert_eq!(inside, "c\n/home/w\n");
    assert!(user.runs("towline snapshot list").await.contains("ready"));
    let delete = "towline snapshot delete ready; towline snapshot list";
    assert_eq!(user.runs(delete).await, "");
}

#[tokio::test]
#[ignore = "needs Podman, tests/docker.sh fetch and tests/static-executor.sh"]
async fn top_wakes_no_idle_sandbox_and_a_failed_launch_gives_its_cause() {
    let engine = Engine::start("podman").await;
    let templates = format!("[base]\nimage = '{}'\ncpu = 250", Engine::IMAGE);
    let templates = engine.folder.write("templates.toml", templates);
    let frontend = engine.frontend(&["--launcher-templates", &templates]).await;
    let user = user_of(&frontend);
    let listed = user.runs("towline templates").await;
    assert!(
        listed.contains("base") && listed.contains("0.25"),
        "{listed}"
    );

    user.runs("towline create idle --template base --idle-stop 2s")
        .await;
    let status = async || object(&user, "top idle").await["instance"]["status"].take();
    until("it stops while watched", async || {
        status().await == "stopped"
    })
    .await;
    assert_eq!(status().await, "stopped");
    assert_eq!(user.runs("towline exec idle echo woken").await, "woken\n");

    let mut failing = user.starts("towline create bad --image $IMAGE --user absent");
    assert_eq!(failing.exit_code().await, Some(1));
    let bad = object(&user, "info bad").await;
    assert_eq!(bad["instance_id"], failing.stdout().trim());
    let cause = bad["status_reason"].as_str().unwrap();
    assert!(cause.contains("absent") && failing.log().contains(cause));
    let top = user.runs("towline top").await;
    assert!(top.lines().nth(1).unwrap().starts_with("bad "), "{top}");

    let unwaited = "towline create --image $IMAGE --user absent --no-wait";
    assert!(!user.runs(unwaited).await.is_empty());
}
