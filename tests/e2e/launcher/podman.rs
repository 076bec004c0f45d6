//! `runtime_spec` against a Podman service that each test starts for itself.

use std::cell::RefCell;
use std::os::unix::net::UnixStream;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};
use towline_tests::{Folder, Frontend, Instance, Podman, Process, until};

/// The service. What was launched through it is removed when it is dropped.
struct Engine {
    service: Process,
    folder: Folder,
    launched: RefCell<Vec<String>>,
}

impl Engine {
    async fn start() -> Self {
        // A missing image would be pulled from elsewhere.
        for image in [Podman::BUSYBOX, Podman::DEBIAN] {
            Podman::program(&["image", "exists", image]).output().await;
        }
        let folder = Folder::empty();
        Self {
            service: Self::serve(&folder).await,
            folder,
            launched: RefCell::default(),
        }
    }

    async fn serve(folder: &Folder) -> Process {
        let socket = folder.path("engine.sock");
        let service =
            Podman::program(&["system", "service", "--time=0", &format!("unix://{socket}")])
                .spawn();
        until("Podman listens", async || {
            UnixStream::connect(&socket).is_ok()
        })
        .await;
        service
    }

    async fn frontend(&self, flags: &[&str]) -> Frontend {
        let launcher = format!("--launcher=unix://{}", self.folder.path("engine.sock"));
        let executor = format!("--launcher-executor={}", Podman::static_executor());
        let own = [
            &launcher,
            &executor,
            "--launcher-network=host",
            "--launcher-interval=500ms",
            "--tunnel-wait=50s",
        ];
        Frontend::start(&[&own, flags].concat()).await
    }

    async fn launch(&self, frontend: &Frontend, image: &str, mut fields: Value) -> Instance {
        fields["runtime_spec"]["rootfs"]["imageurl"] = image.into();
        let instance = frontend.api().create_with(fields).await;
        self.launched.borrow_mut().push(instance.container());
        instance
    }

    async fn busybox(&self, frontend: &Frontend, fields: Value) -> Instance {
        let instance = self.launch(frontend, Podman::BUSYBOX, fields).await;
        assert_eq!(outcome(&instance).await, None);
        instance
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        Podman::remove(&self.launched.take());
    }
}

async fn has_container(instance: &Instance) -> bool {
    let exists = Podman::program(&["container", "exists", &instance.container()]);
    exists.spawn().exit_code().await == Some(0)
}

/// Waits until it is no longer pending, and returns the reason for anything but `running`.
async fn outcome(instance: &Instance) -> Option<String> {
    let record = instance.settles().await;
    record["status_reason"].as_str().map(str::to_owned)
}

async fn fails_with(instance: &Instance, words: &str) {
    instance.becomes("failed").await;
    let cause = outcome(instance).await.unwrap();
    assert!(cause.contains(words), "{cause}");
}

/// A port that refuses connections until the socket listens.
fn closed_port() -> (TcpSocket, Value) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, json!({"startup": {"tcpSocket": {"port": port}}}))
}

#[tokio::test]
async fn a_launcher_that_cannot_work_stops_the_start() {
    let folder = Folder::empty();
    let script = folder.write("script", "#!/bin/sh\n");
    let launcher = format!("--launcher=unix://{}", folder.path("absent.sock"));
    let dynamic = std::env::current_exe().unwrap();
    for (flag, words) in [
        (
            format!("--launcher-executor={}", dynamic.display()),
            "dynamically linked",
        ),
        (
            format!("--launcher-executor={script}"),
            "not a 64-bit Linux program",
        ),
        (
            format!("--launcher-executor={}", folder.path("absent")),
            "No such file",
        ),
        ("--launcher-memory=9GB".to_owned(), "--launcher-max-memory"),
    ] {
        let program = Frontend::program(&folder).args(&[&launcher, &flag]);
        let said = program.refusal().await;
        assert!(said.contains(words), "{said}");
    }
}

#[tokio::test]
#[ignore = "needs Podman, tests/images.sh and tests/static-executor.sh"]
async fn any_image_runs_as_any_user_who_owns_what_is_uploaded() {
    let engine = Engine::start().await;
    let frontend = engine.frontend(&[]).await;
    for (image, user, uid, workspace) in [
        (Podman::DEBIAN, "", 0, "/workspace"),
        (Podman::DEBIAN, "nobody", 65534, "/opt"),
        (Podman::BUSYBOX, "", 0, "/workspace"),
        (Podman::BUSYBOX, "1234:99", 1234, "/new/工作 space"),
    ] {
        let fields = json!({
            "runtime_spec": {"rootfs": {"user": user}},
            "workspace": workspace,
            "env_vars": {"GREETING": "a=b $c"},
            "agent": {"command": "echo \"$GREETING\"; cat"},
        });
        let instance = engine.launch(&frontend, image, fields).await;
        assert_eq!(outcome(&instance).await, None, "{image} as {user}");

        instance
            .upload(&format!("{workspace}/a.txt"), "hello")
            .await
            .ok();
        let seen = instance.shell(
            "pwd; id -u; mkdir -p /.towline/data/a; stat -c %u . a.txt /.towline/data; cat a.txt",
        )
        .await;
        assert_eq!(
            seen,
            format!("{workspace}\n{}hello", format!("{uid}\n").repeat(4))
        );
        let reply = instance.input(json!({"prompt": "hi"})).await.ok();
        assert!(
            reply["result"].as_str().unwrap().starts_with("a=b $c\nhi"),
            "{reply}"
        );

        let lines = instance
            .shell("cat /proc/1/cmdline /proc/$PPID/cmdline")
            .await;
        assert_eq!(
            lines,
            "/.towline/towline-executor\0--data-dir=/.towline/data\0--join-file=/.towline/secret/join\0".repeat(2)
        );

        instance.rotate().await.error(409, "launched_instance");
        instance.delete().await.ok();
        until("the container is gone", async || {
            !has_container(&instance).await
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs Podman, tests/images.sh and tests/static-executor.sh"]
async fn limits_are_the_defaults_or_what_was_asked_up_to_the_maximum() {
    let engine = Engine::start().await;
    let frontend = engine
        .frontend(&["--launcher-memory=256MB", "--launcher-max-memory=256MB"])
        .await;
    let read =
        "cd /sys/fs/cgroup; if [ -e cpu.max ]; then cut -d' ' -f1 cpu.max memory.max pids.max;
                else cat cpu/cpu.cfs_quota_us memory/memory.limit_in_bytes pids/pids.max; fi";
    for (spec, limits) in [
        (json!({}), "100000\n268435456\n1024\n"),
        (
            json!({"cpu": 500, "memory": 64, "processes": 99}),
            "50000\n67108864\n99\n",
        ),
    ] {
        let instance = engine
            .busybox(&frontend, json!({"runtime_spec": spec}))
            .await;
        assert_eq!(instance.shell(read).await, limits);
    }
    let greedy = json!({"runtime_spec": {"rootfs": {"imageurl": Podman::BUSYBOX}, "memory": 257}});
    let refusal = frontend.api().post("/api/agent").json(greedy).await;
    assert!(refusal.error(400, "invalid_field").contains("256 MB"));
    let listed = frontend.api().get("/api/agent").await.ok();
    assert_eq!(listed["instances"].as_array().unwrap().len(), 2);
}

#[tokio::test]
#[ignore = "needs Podman, tests/images.sh and tests/static-executor.sh"]
async fn commands_start_once_and_the_probe_decides_even_across_a_restart() {
    let engine = Engine::start().await;
    let mut frontend = engine.frontend(&[]).await;
    let (socket, probes) = closed_port();
    let spec = json!({"cmds": [["sh", "-c", "echo \"$0\" >> booted", "a b"]], "probes": probes});
    let instance = engine
        .launch(&frontend, Podman::BUSYBOX, json!({"runtime_spec": spec}))
        .await;
    until("the command runs", async || {
        instance.download("/workspace/booted").await.body == "a b\n"
    })
    .await;
    assert_eq!(instance.status().await, "pending");

    frontend.kill().await;
    frontend.start_again().await;
    let _listener = socket.listen(8).unwrap();
    assert_eq!(outcome(&instance).await, None);
    let started = instance.call(Method::GET, "/processes").await.ok();
    assert_eq!(started["processes"].as_array().unwrap().len(), 1);
}

#[tokio::test]
#[ignore = "needs Podman, tests/images.sh and tests/static-executor.sh"]
async fn a_missing_image_fails_the_instance_and_the_request_that_waits_for_it() {
    let empty_registry = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let image = format!("{}/absent", empty_registry.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut tcp, _)) = empty_registry.accept().await {
            let _ = tcp.read(&mut [0; 4096]).await;
            let _ = tcp
                .write_all(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                .await;
        }
    });
    let engine = Engine::start().await;
    let frontend = engine.frontend(&[]).await;
    let instance = engine.launch(&frontend, &image, json!({})).await;
    let cause = format!("cannot pull the image {image}");
    let message = instance.info().await.error(409, "instance_failed");
    assert!(message.contains(&cause), "{message}");
    fails_with(&instance, &cause).await;
    let failed = frontend.api().get("/api/agent?status=failed").await.ok();
    assert_eq!(failed["instances"][0]["instance_id"], instance.id);
    instance.delete().await.ok();
}

#[tokio::test]
#[ignore = "needs Podman, tests/images.sh and tests/static-executor.sh"]
async fn a_launch_that_goes_wrong_says_where() {
    let engine = Engine::start().await;
    let frontend = engine.frontend(&[]).await;
    for (fields, words) in [
        (
            json!({"runtime_spec": {"rootfs": {"user": "ghost"}}}),
            "the image has no user \"ghost\"",
        ),
        (
            json!({"runtime_spec": {"cmds": [["true"], ["absent"]]}}),
            "cmds[1] did not start: cannot run absent",
        ),
        (
            json!({"workspace": "/bin/busybox/a"}),
            "cannot use /bin/busybox/a as the workspace",
        ),
    ] {
        fails_with(
            &engine.launch(&frontend, Podman::BUSYBOX, fields).await,
            words,
        )
        .await;
    }

    let impatient = engine.frontend(&["--launcher-boot-timeout=5s"]).await;
    let (_socket, probes) = closed_port();
    let fields = json!({"runtime_spec": {"probes": probes}});
    fails_with(
        &engine.launch(&impatient, Podman::BUSYBOX, fields).await,
        "within 5s",
    )
    .await;
}

#[tokio::test]
#[ignore = "needs Podman, tests/images.sh and tests/static-executor.sh"]
async fn the_end_of_its_ttl_removes_the_container() {
    let engine = Engine::start().await;
    let frontend = engine.frontend(&[]).await;
    let instance = engine.busybox(&frontend, json!({"ttl": 600})).await;
    instance.call(Method::POST, "/renew?ttl=1").await.ok();
    until("the container is gone", async || {
        !has_container(&instance).await
    })
    .await;
    instance.get().await.error(404, "instance_not_found");
}

#[tokio::test]
#[ignore = "needs Podman, tests/images.sh and tests/static-executor.sh"]
async fn a_restart_reconciles_its_own_containers_and_no_others() {
    let mut engine = Engine::start().await;
    let (mut frontend, other) = (engine.frontend(&[]).await, engine.frontend(&[]).await);
    let foreign = engine.busybox(&other, json!({})).await;
    let kept = engine.busybox(&frontend, json!({})).await;
    let killed = engine.busybox(&frontend, json!({})).await;
    let removed = engine.busybox(&frontend, json!({})).await;
    let deleted = engine.busybox(&frontend, json!({})).await;
    kept.upload("/workspace/a.txt", "kept").await.ok();

    // With the engine away, a deletion leaves its container behind.
    engine.service.kill().await;
    deleted.delete().await.ok();
    frontend.kill().await;
    assert!(has_container(&deleted).await);
    Podman::program(&["kill", &killed.container()])
        .output()
        .await;
    Podman::program(&["rm", "--force", "--time=0", &removed.container()])
        .output()
        .await;
    std::fs::remove_file(engine.folder.path("engine.sock")).unwrap();
    engine.service = Engine::serve(&engine.folder).await;
    frontend.start_again().await;

    fails_with(&killed, "exited with code 137").await;
    fails_with(&removed, "was removed").await;
    until("the orphan is gone", async || {
        !has_container(&deleted).await
    })
    .await;
    kept.download("/workspace/a.txt").await.holds(200, "kept");
    assert_eq!(kept.status().await, "running");
    foreign.info().await.ok();
    // A dead container stays, so that its files can be saved.
    assert!(has_container(&killed).await);
}
