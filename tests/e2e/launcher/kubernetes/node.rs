//! A real Kubernetes node from `tests/kubernetes.sh`, which each test starts for itself.

use std::fs::File;
use std::time::Duration;

use nix::sched::{CloneFlags, setns};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use towline_tests::{Api, Folder, Frontend, Instance, Podman, Process, Program, until};

pub(super) const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// At which pods reach the test.
pub(super) const ADDRESS: &str = "10.200.0.1";
/// Where sandboxes are, as the chart names it for the release `towline`.
pub(super) const SANDBOXES: &str = "towline-sandboxes";
pub(super) const BUSYBOX: &str = "localhost/pause:1";
const EXECUTOR: &str = "localhost/executor:1";

/// Until it is dropped, the test's thread and all that it starts are in the node's network.
pub(super) struct Node {
    process: Process,
    folder: Folder,
    outside: File,
}

impl Node {
    pub(super) async fn start() -> Self {
        let folder = Folder::empty();
        // A test that is killed must still let the script clean up.
        let script = Program::system(&format!("{ROOT}/tests/kubernetes.sh"))
            .args(&["node", folder.root()])
            .under(&["setpriv", "--pdeathsig", "TERM"]);
        let mut node = Self {
            process: script.spawn(),
            folder,
            outside: File::open("/proc/thread-self/ns/net").unwrap(),
        };
        node.process.prints("\n").await;
        let ready = node.process.stdout();
        let pid = ready.trim().strip_prefix("ready ").unwrap();
        let network = File::open(format!("/proc/{pid}/ns/net")).unwrap();
        setns(network, CloneFlags::CLONE_NEWNET).unwrap();
        node
    }

    /// One that is ready for [`frontend`](Self::frontend).
    pub(super) async fn without_chart() -> Self {
        let node = Self::start().await;
        let image = "FROM scratch\nCOPY towline-executor /usr/lib/towline/";
        node.add_image(EXECUTOR, image, &[&format!("{ROOT}/target/static")])
            .await;
        node.kubectl(&["create", "namespace", SANDBOXES]).await;
        node.eventually(&["get", "serviceaccount", "default"]).await;
        node
    }

    /// A frontend outside the cluster, with a kubeconfig.
    pub(super) async fn frontend(&self, flags: &[&str]) -> Frontend {
        let own = [
            "--launcher=kubernetes",
            &format!("--launcher-kubeconfig={}", self.folder.path("kubeconfig")),
            &format!("--launcher-namespace={SANDBOXES}"),
            &format!("--launcher-executor-image={EXECUTOR}"),
            &format!("--tunnel-listen={ADDRESS}:8443"),
            "--launcher-cpu-request=10",
            "--launcher-interval=500ms",
            "--tunnel-wait=50s",
        ];
        Frontend::alone(&[&own, flags].concat()).await
    }

    /// `options` are those of `podman build`, and may end with its context.
    pub(super) async fn add_image(&self, name: &str, containerfile: &str, options: &[&str]) {
        let folder = Folder::empty();
        let (file, archive) = (
            folder.write("Containerfile", containerfile),
            folder.path("image.tar"),
        );
        Podman::program(&["build", "--network=none", "--pull=never", "--layers=false"])
            .args(&[
                "--file",
                &file,
                "--tag",
                &format!("docker-archive:{archive}:{name}"),
            ])
            .args(options)
            .output()
            .await;
        self.images(&["import", &archive]).await;
    }

    pub(super) async fn tag_image(&self, name: &str, other_name: &str) {
        self.images(&["tag", name, other_name]).await;
    }

    async fn images(&self, words: &[&str]) {
        self.program("ctr")
            .args(&["--address", &self.folder.path("containerd.sock")])
            .args(&["--namespace=k8s.io", "images"])
            .args(words)
            .output()
            .await;
    }

    /// Begins a restart that no pod is warned of.
    pub(super) fn reboot(&self) {
        self.folder.write("reboot", "");
    }

    /// With the node's tools on its path, set to this node.
    pub(super) fn program(&self, name: &str) -> Program {
        let (tools, path) = (
            format!("{ROOT}/target/kubernetes"),
            std::env::var("PATH").unwrap(),
        );
        Program::system(name)
            .env("PATH", format!("{tools}/conda/bin:{tools}/usr/bin:{path}"))
            .env("KUBECONFIG", self.folder.path("kubeconfig"))
            .env("KUBECACHEDIR", self.folder.path("cache"))
    }

    /// In the sandboxes' namespace, unless `words` name another.
    pub(super) async fn kubectl(&self, words: &[&str]) -> String {
        let kubectl = self.program("kubectl").args(&["--namespace", SANDBOXES]);
        kubectl.args(words).output().await
    }

    /// Repeats a `kubectl` until it succeeds.
    pub(super) async fn eventually(&self, words: &[&str]) {
        let kubectl = self
            .program("kubectl")
            .args(&["--namespace", SANDBOXES])
            .args(words);
        until(&words.join(" "), async || {
            kubectl.spawn().exit_code().await == Some(0)
        })
        .await;
    }

    pub(super) async fn create(&self, object: Value) {
        let file = self.folder.write("object.json", object.to_string());
        self.kubectl(&["create", "--validate=false", "--filename", &file])
            .await;
    }

    /// The instance's object of this kind.
    pub(super) async fn object(&self, kind: &str, instance: &Instance) -> Value {
        let text = self
            .kubectl(&["get", kind, &name_of(instance), "--output=json"])
            .await;
        serde_json::from_str(&text).unwrap()
    }

    /// Each claim, pod and Secret among the sandboxes, as `KIND/NAME`.
    pub(super) async fn objects(&self) -> Vec<String> {
        let names = self
            .kubectl(&["get", "pvc,pods,secrets", "--output=name"])
            .await;
        names.lines().map(str::to_owned).collect()
    }

    pub(super) async fn is_left_with(&self, objects: &[&str]) {
        let what = format!("only {objects:?} are left");
        until(&what, async || self.objects().await == objects).await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = setns(&self.outside, CloneFlags::CLONE_NEWNET);
        if self.process.is_running() {
            self.process.signal(Signal::SIGTERM);
        }
        while self.process.is_running() {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

pub(super) fn name_of(instance: &Instance) -> String {
    format!("towline-{}", instance.id)
}

/// Creates an instance of `image` with these other fields, and waits for nothing.
pub(super) async fn launch(api: &Api, image: &str, mut fields: Value) -> Instance {
    fields["runtime_spec"]["rootfs"]["imageurl"] = image.into();
    api.create_with(fields).await
}

pub(super) async fn running(api: &Api) -> Instance {
    let instance = launch(api, BUSYBOX, json!({})).await;
    instance.becomes("running").await;
    instance
}

/// Waits until it has this status, with these words in its reason.
pub(super) async fn reports(instance: &Instance, status: &str, words: &str) {
    let mut seen = Value::Null;
    until(&format!("it is {status} with {words:?}"), async || {
        let record = instance.get().await.ok()["instance"].take();
        let now = json!([record["status"], record["status_reason"]]);
        if now != seen {
            println!("{now}");
            seen = now;
        }
        seen[0] == status
            && seen[1]
                .as_str()
                .is_some_and(|reason| reason.contains(words))
    })
    .await;
}
