//! A Docker or Podman engine that one test has to itself, from `tests/docker.sh`.

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{Api, Folder, Frontend, Instance, Podman, Process, Program, go_offline, until};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docker.sh");
const TOOLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/docker/usr/bin");

/// Its containers are on the host's network unless it has a bridge, and end with it.
pub struct Engine {
    process: Process,
    program: Program,
    has_bridge: bool,
    pub folder: Folder,
}

impl Engine {
    /// The one image that it starts with.
    pub const IMAGE: &str = Podman::BUSYBOX;

    /// `kind` is `docker` or `podman`.
    pub async fn start(kind: &str) -> Self {
        Self::serve(kind, false).await
    }

    /// One with its default network. This moves the test's thread, and all that it starts, to a
    /// network namespace that has nothing else.
    pub async fn with_bridge(kind: &str) -> Self {
        go_offline().await;
        Self::serve(kind, true).await
    }

    async fn serve(kind: &str, has_bridge: bool) -> Self {
        let folder = Folder::empty();
        let program = Program::system(SCRIPT).args(&["serve", folder.root(), kind]);
        let program = program.env("ENGINE_BRIDGE", if has_bridge { "1" } else { "" });
        let mut process = program.spawn();
        process.prints("ready").await;
        Self {
            process,
            program,
            has_bridge,
            folder,
        }
    }

    /// As a host that shuts down does.
    pub async fn shut_down(&mut self) {
        self.process.stop().await;
    }

    pub async fn cut_power(&mut self) {
        self.process.kill().await;
        let socket = self.folder.path("engine.sock");
        let is_down = async || std::os::unix::net::UnixStream::connect(&socket).is_err();
        until("the engine is down", is_down).await;
    }

    pub async fn start_again(&mut self) {
        self.process = self.program.spawn();
        self.process.prints("ready").await;
    }

    /// Those that make a frontend launch on it.
    pub fn flags(&self) -> Vec<String> {
        let mut flags = vec![
            format!("--launcher=unix://{}", self.folder.path("engine.sock")),
            format!("--launcher-executor={}", Podman::static_executor()),
            "--launcher-interval=500ms".to_owned(),
            "--node-lease=3s".to_owned(),
        ];
        if !self.has_bridge {
            flags.push("--launcher-network=host".to_owned());
        }
        flags
    }

    pub async fn frontend(&self, more: &[&str]) -> Frontend {
        let own = self.flags();
        let own: Vec<_> = own.iter().map(String::as_str).collect();
        Frontend::start(&[&own, more].concat()).await
    }

    /// One of Docker's programs, such as `docker-registry`.
    pub fn tool(name: &str) -> Program {
        Program::system(&format!("{TOOLS}/{name}"))
    }

    /// Docker's client, which speaks to either kind.
    pub fn docker(&self, args: &[&str]) -> Program {
        let socket = format!("unix://{}", self.folder.path("engine.sock"));
        Self::tool("docker")
            .env("DOCKER_HOST", socket)
            .env("DOCKER_CONFIG", self.folder.path("login"))
            .args(args)
    }

    /// The name of a new image: [`IMAGE`](Self::IMAGE) after `script`, with Dockerfile `changes`.
    pub async fn build(&self, name: &str, script: &str, changes: &[&str]) -> String {
        let image = format!("localhost/{name}:1");
        let create = ["create", "--name", name, "--network=host", Self::IMAGE];
        let create = self.docker(&create).args(&["/bin/sh", "-ec", script]);
        create.output().await;
        self.docker(&["start", name]).output().await;
        assert_eq!(self.docker(&["wait", name]).output().await, "0\n");
        let mut commit = self.docker(&["commit"]);
        for change in changes {
            commit = commit.args(&["--change", change]);
        }
        commit.args(&[name, &image]).output().await;
        self.docker(&["rm", name]).output().await;
        image
    }

    pub async fn inspect(&self, instance: &Instance) -> Value {
        let inspect = self.docker(&["container", "inspect", &instance.container()]);
        serde_json::from_str::<Value>(&inspect.output().await).unwrap()[0].take()
    }

    /// The IDs of all its containers, images and volumes.
    pub async fn contents(&self) -> Vec<String> {
        let mut all = Vec::new();
        for list in [
            ["ps", "-aq"].as_slice(),
            &["images", "-aq"],
            &["volume", "ls", "-q"],
        ] {
            // Podman fails a listing if something goes meanwhile.
            let mut listing = self.docker(list).spawn();
            if listing.exit_code().await != Some(0) {
                all.push(listing.log());
            }
            all.extend(listing.stdout().lines().map(str::to_owned));
        }
        all.sort();
        all
    }

    pub async fn comes_to_hold(&self, contents: &[String]) {
        let holds = async || self.contents().await == contents;
        until("the engine has nothing left over", holds).await;
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // A clean end also removes its containers' cgroups.
        if self.process.is_running() {
            self.process.signal(Signal::SIGTERM);
            self.process.wait();
        }
    }
}

impl Api {
    /// Creates an instance, of [`Engine::IMAGE`] unless `fields` name another origin, and waits until
    /// it runs.
    pub async fn launch(&self, mut fields: Value) -> Instance {
        let origins = ["/template", "/snapshot", "/runtime_spec/rootfs/imageurl"];
        if origins.iter().all(|it| fields.pointer(it).is_none()) {
            fields["runtime_spec"]["rootfs"]["imageurl"] = Engine::IMAGE.into();
        }
        let instance = self.create_with(fields).await;
        let record = instance.settles().await;
        assert_eq!(record["status"], "running", "{record}");
        instance
    }
}

impl Instance {
    pub fn container(&self) -> String {
        format!("towline-{}", self.id)
    }

    pub async fn record(&self) -> Value {
        self.get().await.ok()["instance"].take()
    }

    /// Its record, once it is no longer pending.
    pub async fn settles(&self) -> Value {
        let mut record = Value::Null;
        until("the launch ends", async || {
            record = self.record().await;
            record["status"] != "pending"
        })
        .await;
        record
    }

    /// The output of a shell command that must succeed.
    pub async fn shell(&self, command: &str) -> String {
        let run = self.call(Method::POST, "/exec");
        let answer = run.json(json!({"command": command})).await.ok();
        assert_eq!(answer["returncode"], 0, "{answer}");
        answer["stdout"].as_str().unwrap().to_owned()
    }
}
