//! A frontend, an instance and its executor, joined by a tunnel.

use std::ops::Deref;

use crate::{Call, Exchange, Executor, Folder, Frontend, Instance, Program, Relay, until};

/// Dereferences to its instance, so `stack.download(path)` is a request through the tunnel.
pub struct Stack {
    pub executor: Executor,
    pub frontend: Frontend,
    pub instance: Instance,
}

impl Stack {
    pub async fn start() -> Self {
        Self::with(&[], &[]).await
    }

    /// Takes flags for each daemon.
    pub async fn with(frontend: &[&str], executor: &[&str]) -> Self {
        let frontend = Frontend::start(frontend).await;
        Self::on(frontend, |program, _| program.args(executor)).await
    }

    /// With a frontend that is [`alone`](Frontend::alone).
    pub async fn alone(frontend: &[&str]) -> Self {
        Self::on(Frontend::alone(frontend).await, |program, _| program).await
    }

    /// With the shell command `agent` as its text agent.
    pub async fn with_agent(agent: &str) -> Self {
        Self::with(&[], &["--agent", agent]).await
    }

    /// `adjust` gets the executor's command line and its workspace, before it starts.
    pub async fn with_executor(adjust: impl FnOnce(Program, &Folder) -> Program) -> Self {
        Self::on(Frontend::start(&[]).await, adjust).await
    }

    /// With a workspace of 1 MB. It is mounted in the executor's own namespace, so a test sees it
    /// only through the API.
    pub async fn with_small_disk(executor: &[&str]) -> Self {
        Self::with_executor(|program, workspace| program.args(executor).on_small_disk(workspace))
            .await
    }

    /// The same, with the temporary directory on that disk too.
    pub async fn with_only_a_small_disk(executor: &[&str]) -> Self {
        Self::with_executor(|program, workspace| {
            program
                .args(executor)
                .on_small_disk(workspace)
                .env("TMPDIR", workspace.root())
        })
        .await
    }

    /// With an executor that is held to permissions even when the tests run as root.
    pub async fn unprivileged() -> Self {
        Self::with_executor(|program, _| program.under(&["unshare", "--user"])).await
    }

    /// With the tunnel passing through a relay, which the test can break.
    pub async fn relayed(frontend: &[&str], executor: &[&str]) -> (Self, Relay) {
        let relay = Relay::start().await;
        let frontend =
            Frontend::start(&[frontend, &["--advertise", relay.address()]].concat()).await;
        relay.forward_to(&frontend.tunnel);
        let stack = Self::on(frontend, |program, _| program.args(executor)).await;
        stack.answers().await;
        (stack, relay)
    }

    /// As [`with_executor`](Self::with_executor), on a frontend that is running.
    pub async fn on(frontend: Frontend, adjust: impl FnOnce(Program, &Folder) -> Program) -> Self {
        let instance = frontend.api().create().await;
        let workspace = Folder::empty();
        let program = adjust(Executor::program(&instance.join), &workspace);
        let mut executor = Executor::spawn_in(workspace, program);
        until("the executor joins", async || {
            assert!(executor.process.is_running(), "the executor exited early");
            // In a cluster, the status is `running` just before the handshake ends.
            executor.process.log().contains("tunnel up") && instance.status().await == "running"
        })
        .await;
        Self {
            executor,
            frontend,
            instance,
        }
    }

    /// Leaves `upload` half sent, with its first bytes on the disk.
    pub async fn half_of(&self, upload: Call) -> Exchange {
        let mut exchange = upload.begin().await;
        exchange.send_half().await;
        self.executor.is_writing().await;
        exchange
    }

    /// The executor's workspace.
    pub fn disk(&self) -> &Folder {
        &self.executor.workspace
    }

    /// The absolute path of `name` in the workspace.
    pub fn path(&self, name: &str) -> String {
        self.disk().path(name)
    }
}

impl Deref for Stack {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.instance
    }
}

impl Program {
    /// With 1 MB mounted on `folder`, in a namespace of its own.
    pub fn on_small_disk(self, folder: &Folder) -> Self {
        let mount = format!("mount -t tmpfs -o size=1m small '{}'", folder.root());
        self.after(&mount)
            .under(&["unshare", "--map-root-user", "--mount"])
    }
}
