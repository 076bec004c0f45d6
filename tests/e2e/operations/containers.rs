//! The static executor as PID 1 of an image that has no libc.

use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{Container, Folder, Frontend, Instance, Podman, Relay, until};

const HOST: &str = "frontend.towline.test";

/// The answer to a shell command in the sandbox.
pub(crate) async fn exec(instance: &Instance, command: &str) -> Value {
    let call = instance.call(Method::POST, "/exec");
    call.json(json!({"command": command})).await.ok()
}

/// What a shell command prints in the sandbox, trimmed.
pub(crate) async fn output(instance: &Instance, command: &str) -> String {
    let answer = exec(instance, command).await;
    assert_eq!(answer["returncode"], 0, "{answer}");
    answer["stdout"].as_str().unwrap().trim().to_owned()
}

fn busybox(instance: &Instance, options: &[&str], command: &[&str]) -> Container {
    let mount = format!("--volume={}:/executor:ro", Podman::static_executor());
    let join = format!("--env=TOWLINE_JOIN={}", instance.join);
    Container::run(&[&[&*mount, &*join], options, &[Podman::BUSYBOX], command].concat())
}

pub(super) async fn joined(frontend: &Frontend, options: &[&str]) -> (Instance, Container) {
    let instance = frontend.api().create().await;
    let options = [options, &["--network=host", "--dns=none"]].concat();
    let container = busybox(&instance, &options, &["/executor"]);
    instance.becomes("running").await;
    (instance, container)
}

#[tokio::test]
#[ignore = "needs root, podman, tests/images.sh and tests/static-executor.sh"]
async fn pid_1_reaps_orphans_and_sigterm_lets_a_request_finish() {
    let frontend = Frontend::start(&[]).await;
    let (instance, mut container) = joined(&frontend, &[]).await;

    // A zombie keeps its entry in /proc. The second orphan dies of a real-time signal.
    for signal in ["9", "40"] {
        let orphan = output(&instance, "sleep 600 >/dev/null 2>&1 & echo $!").await;
        let parent = format!("awk '/^PPid/ {{print $2}}' /proc/{orphan}/status");
        assert_eq!(output(&instance, &parent).await, "1");
        output(&instance, &format!("kill -{signal} {orphan}")).await;
        until("the orphan is reaped", async || {
            exec(&instance, &format!("test -e /proc/{orphan}")).await["returncode"] == 1
        })
        .await;
    }
    for code in 0..20 {
        let answer = exec(&instance, &format!("(true &); exit {code}")).await;
        assert_eq!(answer["returncode"], code);
    }

    let slow = "touch /begun; while [ -e /begun ]; do sleep 0.02; done; echo finished";
    let stop = async {
        let begun = "until [ -e /begun ]; do sleep 0.02; done";
        output(&instance, begun).await;
        let kill = Podman::program(&["kill", "--signal=TERM", &container.name]);
        kill.output().await;
        container.process.logs("stopping").await;
        container.shell("rm /begun").spawn()
    };
    let (answer, _remover) = tokio::join!(output(&instance, slow), stop);
    assert_eq!(answer, "finished");
    assert_eq!(container.process.exit_code().await, Some(0));
}

#[tokio::test]
#[ignore = "needs root, podman, tests/images.sh and tests/static-executor.sh"]
async fn the_container_ends_with_the_executors_exit_code_unless_it_was_killed_from_inside() {
    let frontend = Frontend::start(&[]).await;
    let (instance, mut first) = joined(&frontend, &[]).await;
    let mut second = busybox(&instance, &["--network=host"], &["/executor"]);
    assert_eq!(first.process.exit_code().await, Some(3));

    let executor = output(&instance, "echo $PPID").await;
    second.shell(&format!("kill -9 {executor}")).output().await;
    until("the executor is started again", async || {
        second.process.log().matches("tunnel up").count() == 2
    })
    .await;
    let hang_up = Podman::program(&["kill", "--signal=HUP", &second.name]);
    hang_up.output().await;
    assert_eq!(second.process.exit_code().await, Some(128 + 1));
}

#[tokio::test]
#[ignore = "needs root, podman, tests/images.sh and tests/static-executor.sh"]
async fn out_of_memory_a_child_dies_and_the_executor_lives() {
    let frontend = Frontend::start(&[]).await;
    let (instance, _container) = joined(&frontend, &["--memory=128m", "--memory-swap=128m"]).await;
    let executor = output(&instance, "echo $PPID").await;
    let score = async |pid| output(&instance, &format!("cat /proc/{pid}/oom_score_adj")).await;
    assert_eq!(score("self").await, "1000");
    assert_ne!(score(&executor).await, "1000");

    let hog = exec(
        &instance,
        "exec dd if=/dev/zero of=/dev/null bs=400M count=1",
    )
    .await;
    assert_eq!(hog["returncode"], -9, "{hog}");
    assert_eq!(output(&instance, "echo $PPID").await, executor);
}

#[tokio::test]
#[ignore = "needs root, podman, tests/images.sh and tests/static-executor.sh"]
async fn a_name_is_found_in_etc_hosts_whatever_modules_the_image_names() {
    let relay = Relay::start().await;
    let advertised = relay.address().replace("127.0.0.1", HOST);
    let frontend = Frontend::start(&["--advertise", &advertised]).await;
    relay.forward_to(&frontend.tunnel);
    let folder = Folder::empty();
    let modules = folder.write("nsswitch.conf", "hosts: resolve myhostname\n");
    let host = format!("--add-host={HOST}:127.0.0.1");
    let mount = format!("--volume={modules}:/etc/nsswitch.conf:ro");
    let options = [&*host, &*mount];
    let (instance, _container) = joined(&frontend, &options).await;
    instance.put("/tmp/note", "hello").await.ok();
    instance.download("/tmp/note").await.holds(200, "hello");
}

#[tokio::test]
#[ignore = "needs root, podman, tests/images.sh and tests/static-executor.sh"]
async fn a_name_is_found_in_dns() {
    let frontend = Frontend::start(&["--advertise", &format!("{HOST}:8443")]).await;
    let instance = frontend.api().create().await;
    let folder = Folder::empty();
    let resolver = folder.write("resolv.conf", "nameserver 127.0.0.1\n");
    // The container has only a loopback of its own, and the executor's root only these files.
    let mut container = Container::run(&[
        "--network=none",
        &format!("--env=TOWLINE_JOIN={}", instance.join),
        &format!("--volume={resolver}:/bare/etc/resolv.conf:ro"),
        &format!("--volume={}:/bare/executor:ro", Podman::static_executor()),
        "--volume=/dev/random:/bare/dev/random",
        "--volume=/dev/urandom:/bare/dev/urandom",
        Podman::DEBIAN,
        "perl",
        "-e",
        include_str!("name_server.pl"),
        "chroot",
        "/bare",
        "/executor",
    ]);
    assert_eq!(container.process.exit_code().await, Some(0));
    assert_eq!(container.process.stdout(), "dialled\n");
}
