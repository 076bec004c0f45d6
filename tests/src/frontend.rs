//! A running `towline-frontend`.
//!
//! With `TOWLINE_TEST_HOP` set, each is two nodes on PostgreSQL. Callers enter at one and executors
//! dial the other, so that every request crosses a hop.

use serde_json::Value;

use crate::middlebox::unused_address;
use crate::{Api, Database, Folder, Process, Program};

pub struct Frontend {
    pub process: Process,
    pub state: Folder,
    /// Where it takes tunnels.
    pub tunnel: String,
    /// Where it takes SSH clients.
    pub ssh: String,
    program: Program,
    /// The binary, set to this frontend's registry.
    command: Program,
    api: Api,
    /// The node that holds the tunnels, if that is another.
    holder: Option<Box<Self>>,
}

impl Frontend {
    pub async fn start(flags: &[&str]) -> Self {
        if std::env::var_os("TOWLINE_TEST_HOP").is_none() {
            return Self::with(&[], flags, None).await;
        }
        let database = Database::empty().await;
        let url = ("TOWLINE_DATABASE_URL", &*database.url);
        let holder = Self::with(&[url], flags, None).await;
        let tunnel = holder.tunnel.clone();
        let variables = [url, ("TOWLINE_ADVERTISE", &*tunnel)];
        let entrance = Self::with(&variables, flags, Some(Box::new(holder))).await;
        Self { tunnel, ..entrance }
    }

    /// A node of the cluster on `database`. No other test can take its ports while it is down.
    pub async fn node(database: &Database, flags: &[&str]) -> Self {
        let any_port = format!("{}:0", unused_address().ip());
        let variables = [
            ("TOWLINE_DATABASE_URL", &*database.url),
            ("TOWLINE_LISTEN", &*any_port),
            ("TOWLINE_TUNNEL_LISTEN", &*any_port),
            ("TOWLINE_SSH_LISTEN", &*any_port),
        ];
        Self::with(&variables, flags, None).await
    }

    async fn with(variables: &[(&str, &str)], flags: &[&str], holder: Option<Box<Self>>) -> Self {
        let state = Folder::empty();
        let set = |program| {
            variables
                .iter()
                .fold(program, |program: Program, (name, value)| {
                    program.env(name, value)
                })
        };
        let program = set(Self::program(&state)).args(flags);
        let command =
            set(Program::towline("towline-frontend").env("TOWLINE_STATE_DIR", state.root()));
        let mut process = program.spawn();
        let ready = process.ready().await;
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let token = match &holder {
            Some(holder) => holder.api.token().to_owned(),
            None => token(&command, &[]).await,
        };
        Self {
            process,
            state,
            tunnel: text(&ready["tunnel"]),
            ssh: text(&ready["ssh"]),
            program,
            command,
            api: Api::at(&text(&ready["url"])).with_token(&token),
            holder,
        }
    }

    /// A subcommand on this frontend's registry.
    pub fn command(&self, words: &[&str]) -> Program {
        self.command.clone().args(words)
    }

    /// The process that executors' tunnels end in.
    pub fn holder(&self) -> &Process {
        self.holder
            .as_ref()
            .map_or(&self.process, |holder| &holder.process)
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
        let program = match self.holder {
            Some(_) => self.program.clone(),
            None => self
                .program
                .clone()
                .env("TOWLINE_TUNNEL_LISTEN", &self.tunnel),
        };
        self.process = program
            .env("TOWLINE_LISTEN", self.address())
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
        token(&self.command, flags).await
    }
}

async fn token(command: &Program, flags: &[&str]) -> String {
    let program = command.clone().args(&["token"]).args(flags);
    program.output().await.trim_end().to_owned()
}
