//! The Debian packages and the example images, with a real systemd as PID 1.

use serde_json::json;
use tokio::sync::OnceCell;
use towline_tests::{Container, Executor, Folder, Frontend, Instance, Podman, until};

use super::containers::output;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const SANDBOX: &str = "localhost/towline-test-sandbox";

/// Builds `examples/{example}.Containerfile` on the test image, which needs nothing downloaded.
async fn build(example: &str, tag: &str) {
    let file = format!("--file={ROOT}/examples/{example}.Containerfile");
    let base = format!("--build-arg=BASE={}", Podman::DEBIAN);
    let build = ["build", "--network=none", "--pull=never", "--layers=false"];
    Podman::program(&build)
        .args(&["--tag", tag, &file, &base, "--build-arg=PACKAGES="])
        .args(&[&format!("{ROOT}/target/debian")])
        .output()
        .await;
}

async fn boot(options: &[&str]) -> Container {
    static BUILT: OnceCell<()> = OnceCell::const_new();
    BUILT.get_or_init(|| build("sandbox", SANDBOX)).await;
    Container::run(&[options, &[SANDBOX]].concat())
}

async fn succeeds(container: &Container, command: &str) {
    until(command, async || {
        container.shell(command).spawn().exit_code().await == Some(0)
    })
    .await;
}

/// Waits until `systemctl show` says all of this of the executor's unit.
async fn unit_has(container: &Container, properties: &[&str]) {
    for property in properties {
        let show = format!("systemctl show towline-executor | grep -x '{property}'");
        succeeds(container, &show).await;
    }
}

async fn files_and_input_work(instance: &Instance) {
    instance.put("/workspace/note", "hello").await.ok();
    let download = instance.download("/workspace/note").await;
    download.holds(200, "hello");
    let answer = instance.input(json!({"prompt": " there"})).await.ok();
    assert_eq!(answer["result"], "hello there");
}

#[tokio::test]
#[ignore = "needs root, podman, tests/images.sh and the packages in target/debian"]
async fn the_unit_joins_at_boot_returns_after_a_signal_and_stays_down_once_replaced() {
    let frontend = Frontend::start(&[]).await;
    let instance = frontend.api().create().await;
    let join = format!("--env=TOWLINE_JOIN={}", instance.join);
    let sandbox = boot(&["--network=host", &join, "--env=TOWLINE_AGENT=cat note -"]).await;
    instance.becomes("running").await;
    files_and_input_work(&instance).await;
    unit_has(&sandbox, &["StatusText=tunnel up"]).await;

    let job = output(&instance, "sleep 600 >/dev/null 2>&1 & echo $!").await;
    for (before, signal) in ["KILL", "TERM", "HUP"].into_iter().enumerate() {
        let executor = output(&instance, "echo $PPID").await;
        sandbox
            .shell(&format!("kill -{signal} {executor}"))
            .output()
            .await;
        let restarts = format!("NRestarts={}", before + 1);
        unit_has(&sandbox, &[&restarts, "StatusText=tunnel up"]).await;
    }
    sandbox
        .shell("systemctl stop towline-executor")
        .output()
        .await;
    unit_has(&sandbox, &["ActiveState=inactive", "Result=success"]).await;
    sandbox
        .shell("systemctl start towline-executor")
        .output()
        .await;
    files_and_input_work(&instance).await;
    output(&instance, &format!("kill -0 {job}")).await;

    let _successor = Executor::spawn(Executor::program(&instance.join));
    unit_has(&sandbox, &["ActiveState=failed", "ExecMainStatus=3"]).await;
}

#[tokio::test]
#[ignore = "needs root, podman, tests/images.sh and the packages in target/debian"]
async fn the_unit_takes_a_credential_replaces_a_hung_executor_and_ends_once_deleted() {
    let frontend = Frontend::start(&[]).await;
    let instance = frontend.api().create().await;
    let folder = Folder::empty();
    let join = folder.write("join", &instance.join);
    let sooner = folder.write("sooner", "[Service]\nWatchdogSec=3s\nWatchdogSignal=KILL\n");
    let sandbox = boot(&[
        "--network=host",
        &format!("--volume={join}:/etc/credstore/towline.join:ro"),
        &format!("--volume={sooner}:/etc/systemd/system/towline-executor.service.d/a.conf:ro"),
    ])
    .await;
    instance.becomes("running").await;

    let executor = output(&instance, "echo $PPID").await;
    let hang = sandbox.shell(&format!("kill -STOP {executor}"));
    hang.output().await;
    unit_has(&sandbox, &["NRestarts=[1-9]", "StatusText=tunnel up"]).await;
    assert_ne!(output(&instance, "echo $PPID").await, executor);

    instance.delete().await.ok();
    unit_has(&sandbox, &["ActiveState=inactive", "Result=success"]).await;
}

#[tokio::test]
#[ignore = "needs root, podman, tests/images.sh and the packages in target/debian"]
async fn the_frontends_package_starts_hardened_and_serves_the_executors() {
    let machine = boot(&[
        "--network=none",
        // Without this, systemd would skip the parts of the hardening that need mounts.
        "--cap-add=SYS_ADMIN",
        &format!("--volume={ROOT}/target/debian:/packages:ro"),
        "--volume=/bin/busybox:/usr/local/bin/wget:ro",
    ])
    .await;
    succeeds(&machine, "systemctl is-active basic.target").await;
    let script = r#"
        set -x
        dpkg --install /packages/towline-frontend_*.deb >&2
        systemctl is-active --quiet towline-frontend
        systemd-analyze verify towline-frontend.service towline-executor.service 2>&1
        towline --version >&2
        /usr/lib/towline/towline-executor --version >&2
        echo 'advertise = "localhost:8443"' >>/etc/towline/frontend.toml
        systemctl restart towline-frontend
        pid() { systemctl show --value --property=MainPID "towline-$1"; }
        frontend=$(pid frontend)
        grep -q '^NoNewPrivs:.1' /proc/$frontend/status
        grep -q '^Seccomp:.2' /proc/$frontend/status
        grep -q '^[^ ]* / [^ ]* ro,' /proc/$frontend/mounts
        systemctl reload towline-frontend

        auth="X-Auth: $(runuser -u towline -- towline-frontend token --config /etc/towline/frontend.toml)"
        call() { wget -qO- --header "$auth" --post-data "$2" "http://127.0.0.1:8888/api/agent$1"; }
        created=$(call '' '{}')
        field() { echo "$created" | sed "s/.*\"$1\":\"\([^\"]*\).*/\1/"; }
        field join | install -D -m 600 /dev/stdin /etc/credstore/towline.join
        systemctl restart towline-executor
        call "/$(field instance_id)/exec" '{"command": "pwd"}'
        test "$frontend" = "$(pid frontend)"

        executor=$(pid executor)
        dpkg --install /packages/*.deb >&2
        test "$executor" = "$(pid executor)"
        test "$frontend" != "$(pid frontend)"
        call "/$(field instance_id)/exec" '{"command": "true"}' >&2

        frontend=$(pid frontend)
        dpkg --purge towline-frontend towline-executor >&2
        test ! -e /proc/$frontend -a -e /var/lib/towline/registry.db
    "#;
    // Any warning from systemd-analyze would spoil the JSON.
    let answer = machine.shell(script).output().await;
    let answer: serde_json::Value = serde_json::from_str(&answer).expect(&answer);
    assert_eq!(answer["stdout"], "/workspace\n");
}

#[tokio::test]
#[ignore = "needs root, podman, tests/images.sh and the packages in target/debian"]
async fn the_frontends_image_serves_an_executor_without_root() {
    const IMAGE: &str = "localhost/towline-test-frontend";
    build("frontend", IMAGE).await;
    let mut frontend = Container::run(&[
        "--network=host",
        IMAGE,
        "--json",
        "--listen=127.0.0.1:0",
        "--tunnel-listen=127.0.0.1:0",
        "--ssh-listen=127.0.0.1:0",
    ]);
    let ready = frontend.process.ready().await;
    let token = frontend.shell("test $(id -u) != 0; towline-frontend token");
    let api = towline_tests::Api::at(ready["url"].as_str().unwrap());
    let instance = api.with_token(token.output().await.trim()).create().await;
    let _executor = Executor::join(&instance, &[]).await;
    assert_eq!(output(&instance, "echo hello").await, "hello");

    Podman::program(&["stop", &frontend.name]).output().await;
    assert_eq!(frontend.process.exit_code().await, Some(0));
}
