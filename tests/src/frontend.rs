//! A running `towline-frontend`.

use serde_json::Value;

use crate::{Api, Folder, Process, Program};

pub struct Frontend {
    pub process: Process,
    pub state: Folder,
    /// Where it takes tunnels.
    pub tunnel: String,
    /// Where it takes SSH clients.
    pub ssh: String,
    program: Program,
    api: Api,
}

impl Frontend {
    pub async fn start(flags: &[&str]) -> Self {
        let state = Folder::empty();
        let program = Self::program(&state).args(flags);
        let mut process = program.spawn();
        let ready = process.ready().await;
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let token = token(&state, &[]).await;
        Self {
            process,
            state,
            tunnel: text(&ready["tunnel"]),
            ssh: text(&ready["ssh"]),
            program,
            api: Api::at(&text(&ready["url"])).with_token(&token),
        }
    }

    /// A frontend on free loopback ports. These settings are variables, so any flag overrides them.
    pub fn program(state: &Folder) -> Program {
        Program::towline("towline-frontend")
            .env("TOWLINE_STATE_DIR", state.root())
            .env("TOWLINE_LISTEN", "127.0.0.1:0")
            .env("TOWLINE_TUNNEL_LISTEN", "127.0.0.1:0")
            .env("TOWLINE_SSH_LISTEN", "127.0.0.1:0")
            .args(&["--json"])
    }

    /// Starts it again after it has exited, with the same state and on the same ports.
    pub async fn start_again(&mut self) {
        let program = self.program.clone();
        self.process = program
            .env("TOWLINE_LISTEN", self.address())
            .env("TOWLINE_TUNNEL_LISTEN", &self.tunnel)
            .env("TOWLINE_SSH_LISTEN", &self.ssh)
            .spawn();
        self.process.ready().await;
    }

    /// Where it takes API requests, as `HOST:PORT`.
    pub fn address(&self) -> &str {
        self.api.url().split_once("://").unwrap().1
    }

    /// A caller of the default tenant, with every scope.
    pub fn api(&self) -> Api {
        self.api.clone()
    }

    /// A caller whose token comes from `towline-frontend token` with these flags.
    pub async fn caller(&self, flags: &[&str]) -> Api {
        self.api().with_token(&self.token(flags).await)
    }

    pub async fn token(&self, flags: &[&str]) -> String {
        token(&self.state, flags).await
    }
}

async fn token(state: &Folder, flags: &[&str]) -> String {
    let program = Program::towline("towline-frontend");
    let program = program
        .args(&["token", "--state-dir", state.root()])
        .args(flags);
    program.output().await.trim_end().to_owned()
}
