//! What a sandbox says that it uses, and what it says of a command that ran out of memory.

use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{Frontend, Instance, MB, Stack, Workstation, until};

use super::containers::{exec, joined, output};
use crate::process::background::{returncode, start};

const SMALL: [&str; 2] = ["--memory=128m", "--memory-swap=128m"];
const HOG: &str = "dd if=/dev/zero of=/dev/null bs=400M count=1";

pub(super) async fn stats(instance: &Instance) -> Value {
    instance.call(Method::GET, "/stats").await.ok()
}

async fn figure(instance: &Instance, name: &str) -> f64 {
    stats(instance).await[name].as_f64().unwrap()
}

#[tokio::test]
#[ignore = "needs unshare, mount and user namespaces"]
async fn the_disk_is_the_workspaces() {
    let stack = Stack::with_small_disk(&[]).await;
    let before = figure(&stack, "disk_used").await;
    output(&stack, "head -c 524288 /dev/zero >half").await;
    assert_eq!(figure(&stack, "disk_used").await - before, 524288.0);
    assert_eq!(figure(&stack, "disk_total").await, MB as f64);
    for name in ["cpu_seconds", "cpu_limit", "memory_used", "processes"] {
        assert!(figure(&stack, name).await > 0.0, "{name}");
    }
}

#[tokio::test]
#[ignore = "needs root, podman, tests/images.sh and tests/static-executor.sh"]
async fn a_container_reports_its_own_use_even_at_its_limit_on_processes() {
    let frontend = Frontend::start(&[]).await;
    for namespace in ["--cgroupns=host", "--cgroupns=private"] {
        let limits = ["--cpus=0.5", "--pids-limit=30", "--shm-size=64m", namespace];
        let (instance, _container) = joined(&frontend, &[&SMALL[..], &limits].concat()).await;
        assert_eq!(figure(&instance, "cpu_limit").await, 0.5);
        assert_eq!(figure(&instance, "memory_limit").await, (128 * MB) as f64);
        assert_eq!(figure(&instance, "oom_kills").await, 0.0);

        // The kernel can drop a file's pages, but not those of shared memory.
        let before = stats(&instance).await;
        let fill = "for to in /file /dev/shm/file; do head -c 33554432 /dev/zero >$to; done";
        output(&instance, fill).await;
        let rise = async |name| figure(&instance, name).await - before[name].as_f64().unwrap();
        let megabytes = rise("memory_used").await / MB as f64;
        assert!((28.0..48.0).contains(&megabytes), "{megabytes}");
        assert!(rise("cpu_seconds").await > 0.0);

        // The shell exits when it cannot fork, and that one place is taken by another process.
        exec(&instance, "while :; do sleep 600 >/dev/null 2>&1 & done").await;
        until("it is at its limit", async || {
            let more = instance.call(Method::POST, "/processes");
            let more = more.json(json!({"command": ["sleep", "600"]}));
            more.await.status == 429 && figure(&instance, "processes").await == 30.0
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs root, podman, OpenSSH, tests/images.sh and tests/static-executor.sh"]
async fn a_kill_for_memory_is_named_on_every_route_and_no_other_kill_is() {
    let frontend = Frontend::start(&[]).await;
    let agent = format!("--env=TOWLINE_AGENT={HOG}");
    let (instance, _container) = joined(&frontend, &[SMALL[0], SMALL[1], &agent]).await;
    let bystander = "echo $$ >/bystander; exec sleep 600";
    let bystander = start(&instance, json!({"command": bystander})).await;
    let ending = |answer: &Value| json!([answer["returncode"], answer["out_of_memory"]]);

    for (command, expected) in [
        (format!("exec {HOG}"), json!([-9, true])),
        (format!("{HOG}; exit $?"), json!([137, true])),
        ("kill -9 $$".to_owned(), json!([-9, null])),
        ("exit 137".to_owned(), json!([137, null])),
    ] {
        assert_eq!(ending(&exec(&instance, &command).await), expected);
    }
    assert_eq!(figure(&instance, "oom_kills").await, 2.0);

    // It was running during both kills.
    output(&instance, "kill -9 $(cat /bystander)").await;
    let hog = start(&instance, json!({"command": format!("exec {HOG}")})).await;
    for (process, expected) in [(bystander, json!([-9, null])), (hog, json!([-9, true]))] {
        returncode(&instance, &process).await;
        let get = |route| instance.call(Method::GET, &format!("{process}{route}"));
        assert_eq!(ending(&get("").await.ok()["process"]), expected);
        assert_eq!(ending(&get("/output").await.ok()), expected);
        let mut socket = get("/attach").socket().await.unwrap();
        assert_eq!(ending(&socket.expect("exit").await), expected);
    }

    let turn = instance.input(json!({"prompt": "go"})).await;
    assert!(turn.error(502, "agent_failed").contains("out of memory"));

    let workstation = Workstation::at(&frontend.ssh, &instance.id, instance.api.token()).await;
    let by_ssh = format!("ssh box 'exec {HOG}'");
    workstation.is_refused(&by_ssh, "out of memory").await;

    let mut by_command = towline_tests::Program::towline("towline")
        .args(&["exec", "-n", &instance.id, HOG])
        .env("TOWLINE_URL", instance.api.url())
        .env("TOWLINE_TOKEN", instance.api.token())
        .spawn();
    assert_eq!(by_command.exit_code().await, Some(137));
    assert!(by_command.log().contains("out of memory"));
}
