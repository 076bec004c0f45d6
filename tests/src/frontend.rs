//! A running `towline-frontend`.
//!
//! With `TOWLINE_TEST_HOP` set, each is three nodes on PostgreSQL behind HAProxy, which sends API
//! calls to one, SSH clients to another and executors to the third. So every request crosses a hop.

use std::net::Ipv4Addr;

use futures_util::future::join_all;
use serde_json::Value;
use sqlx::{AnyConnection, Connection};
use tokio::net::TcpSocket;

use crate::balancer::Balancer;
use crate::port::{reserve, unused_address};
use crate::{Api, Build, Database, Folder, Process, Program};

pub struct Frontend {
    /// The process at which API calls enter.
    pub process: Process,
    pub state: Folder,
    /// Where it takes tunnels.
    pub tunnel: String,
    /// Where it takes SSH clients.
    pub ssh: String,
    /// Starts `process` on the ports that it has.
    program: Program,
    /// The binary, set to this frontend's registry.
    command: Program,
    api: Api,
    /// The URL of its registry.
    registry: String,
    others: Option<Box<Others>>,
    /// Bound but not listening, so that no other test is given its ports while it is down.
    _ports: Option<[TcpSocket; 3]>,
}

/// The rest of a frontend that is a cluster.
struct Others {
    holder: Frontend,
    ssh: Frontend,
    front: Balancer,
    /// Down while the nodes are, so that a connection is refused as by one frontend.
    haproxy: Option<Process>,
}

impl Frontend {
    pub async fn start(flags: &[&str]) -> Self {
        Self::with_variables(&[], flags).await
    }

    /// The same, with more in its environment.
    pub async fn with_variables(variables: &[(&str, &str)], flags: &[&str]) -> Self {
        match std::env::var_os("TOWLINE_TEST_HOP") {
            Some(_) => Self::cluster(variables, flags).await,
            None => Self::alone_with(Build::Today, variables, flags).await,
        }
    }

    /// One process on SQLite, for a test that needs that, as of its file, a node's own limit or a shutdown.
    pub async fn alone(flags: &[&str]) -> Self {
        Self::alone_of(Build::Today, flags).await
    }

    pub async fn alone_of(build: Build, flags: &[&str]) -> Self {
        Self::alone_with(build, &[], flags).await
    }

    async fn alone_with(build: Build, variables: &[(&str, &str)], flags: &[&str]) -> Self {
        let ports = [Ipv4Addr::LOCALHOST; 3].map(reserve);
        let [api, tunnel, ssh] = ports
            .each_ref()
            .map(|port| port.local_addr().unwrap().to_string());
        let own = [
            ("TOWLINE_LISTEN", &*api),
            ("TOWLINE_TUNNEL_LISTEN", &*tunnel),
            ("TOWLINE_SSH_LISTEN", &*ssh),
        ];
        Self {
            _ports: Some(ports),
            ..Self::with(build, &[&own, variables].concat(), flags).await
        }
    }

    /// A node of the cluster on `database`.
    pub async fn node(database: &Database, flags: &[&str]) -> Self {
        Self::node_of(Build::Today, database, flags).await
    }

    pub async fn node_of(build: Build, database: &Database, flags: &[&str]) -> Self {
        Self::node_with(build, database, &[], flags).await
    }

    async fn cluster(variables: &[(&str, &str)], flags: &[&str]) -> Self {
        let (database, front) = (Database::empty().await, Balancer::prepare());
        let tunnel = front.tunnel.to_string();
        let variables = [&[("TOWLINE_ADVERTISE", &*tunnel)], variables].concat();
        let node = || Self::node_with(Build::Today, &database, &variables, flags);
        let (entrance, holder, ssh) = tokio::join!(node(), node(), node());
        let haproxy = front.split(&entrance, &holder, &ssh).await;
        let url = entrance.api.url();
        let url = url.replace(entrance.address(), &front.api.to_string());
        Self {
            api: Api::at(&url).with_token(entrance.api.token()),
            tunnel,
            ssh: front.ssh.to_string(),
            others: Some(Box::new(Others {
                holder,
                ssh,
                front,
                haproxy: Some(haproxy),
            })),
            ..entrance
        }
    }

    /// Listens on a loopback address of its own, so no other test takes its ports while it is down.
    async fn node_with(
        build: Build,
        database: &Database,
        variables: &[(&str, &str)],
        flags: &[&str],
    ) -> Self {
        let any_port = format!("{}:0", unused_address().ip());
        let own = [
            ("TOWLINE_DATABASE_URL", &*database.url),
            ("TOWLINE_LISTEN", &*any_port),
            ("TOWLINE_TUNNEL_LISTEN", &*any_port),
            ("TOWLINE_SSH_LISTEN", &*any_port),
        ];
        Self {
            registry: database.url.clone(),
            ..Self::with(build, &[&own, variables].concat(), flags).await
        }
    }

    async fn with(build: Build, variables: &[(&str, &str)], flags: &[&str]) -> Self {
        let state = Folder::empty();
        let set = |program: Program| {
            variables
                .iter()
                .fold(program.of(build), |program, (name, value)| {
                    program.env(name, value)
                })
        };
        let program = set(Self::program(&state)).args(flags);
        let command =
            set(Program::towline("towline-frontend").env("TOWLINE_STATE_DIR", state.root()));
        let mut process = program.spawn();
        let ready = process.ready().await;
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let [url, tunnel, ssh] = ["url", "tunnel", "ssh"].map(|name| text(&ready[name]));
        Self {
            api: Api::at(&url).with_token(&token(&command, &[]).await),
            program: program
                .env("TOWLINE_LISTEN", url.split_once("://").unwrap().1)
                .env("TOWLINE_TUNNEL_LISTEN", &tunnel)
                .env("TOWLINE_SSH_LISTEN", &ssh),
            registry: format!("sqlite:{}", state.path("registry.db")),
            process,
            state,
            tunnel,
            ssh,
            command,
            others: None,
            _ports: None,
        }
    }

    /// A subcommand on this frontend's registry.
    pub fn command(&self, words: &[&str]) -> Program {
        self.command.clone().args(words)
    }

    /// A connection to its database.
    pub async fn registry(&self) -> AnyConnection {
        sqlx::any::install_default_drivers();
        AnyConnection::connect(&self.registry).await.unwrap()
    }

    /// The process that executors' tunnels end in.
    pub fn holder(&self) -> &Process {
        &self.holding_node().process
    }

    pub fn is_cluster(&self) -> bool {
        self.others.is_some()
    }

    fn holding_node(&self) -> &Self {
        self.others.as_ref().map_or(self, |others| &others.holder)
    }

    /// The process at which SSH clients enter.
    pub fn ssh_server(&self) -> &Process {
        &self
            .others
            .as_ref()
            .map_or(self, |others| &others.ssh)
            .process
    }

    /// Its one process, or all three in a cluster.
    pub fn processes(&mut self) -> impl Iterator<Item = &mut Process> {
        self.parts().map(|(process, _)| process)
    }

    fn parts(&mut self) -> impl Iterator<Item = (&mut Process, &Program)> {
        let others = self.others.iter_mut();
        let others = others.flat_map(|others| [&mut others.holder, &mut others.ssh]);
        let others = others.map(|node| (&mut node.process, &node.program));
        others.chain([(&mut self.process, &self.program)])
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

    /// Sends SIGTERM and expects a clean exit.
    pub async fn stop(&mut self) {
        join_all(self.processes().map(Process::stop)).await;
        self.stop_balancer();
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        join_all(self.processes().map(Process::kill)).await;
        self.stop_balancer();
    }

    fn stop_balancer(&mut self) {
        if let Some(others) = &mut self.others {
            others.haproxy = None;
        }
    }

    /// Starts it again after it has exited, with the same state and on the same ports.
    pub async fn start_again(&mut self) {
        let start = async |(process, program): (&mut Process, &Program)| {
            *process = program.spawn();
            process.ready().await;
        };
        join_all(self.parts().map(start)).await;
        if let Some(others) = &mut self.others {
            others.haproxy = Some(others.front.serve().await);
        }
    }

    /// Stops one that is a single process, and starts today's binary in its place.
    pub async fn upgrade(&mut self) {
        self.stop().await;
        self.program = self.program.clone().of(Build::Today);
        self.command = self.command.clone().of(Build::Today);
        self.start_again().await;
    }

    /// For the next start of one that is a single process.
    pub fn replace_flag(&mut self, flag: &str, value: &str) {
        self.program.replace_flag(flag, value);
    }

    /// Where it takes API requests, as `HOST:PORT`.
    pub fn address(&self) -> &str {
        self.api.url().split_once("://").unwrap().1
    }

    /// Where the [`holder`](Self::holder) takes them, which is where a tunnel in a WebSocket must go.
    pub fn holders_address(&self) -> &str {
        self.holding_node().address()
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
