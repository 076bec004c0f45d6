//! What a sandbox reaches through its frontend.
//!
//! The executor shares the test's loopback, so the test plays both the sandbox's program and the server.

mod callers;
mod file;
mod grants;
mod limits;
mod names;
mod outages;
mod proxy;
mod real;
mod services;
pub(crate) mod wire;

use std::collections::BTreeMap;

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{Api, Call, Folder, Frontend, Instance, Stack, until};

use self::wire::Wire;
use crate::ports::tcp::Server;
use crate::process::exec::exec;

const KEY: &str = "sk-hunter2";

/// `PORT` stands for the mock server's.
const RULES: &str = r#"
[services.llm]
url = "http://127.0.0.1:PORT/v1"
headers = { x-api-key = { env = "LLM_KEY" } }
env = { LLM_URL = "{url}", LLM_KEY = "unused" }

[proxy]
allow = ["127.0.0.1:PORT"]
"#;

/// A gateway's file, and the mock server that it leads to.
pub(crate) struct Outside {
    pub(crate) server: Server,
    folder: Folder,
}

impl Outside {
    pub(crate) async fn start() -> Self {
        Self::with(RULES).await
    }

    async fn with(rules: &str) -> Self {
        let (server, folder) = (Server::start().await, Folder::empty());
        let outside = Self { server, folder };
        outside.write(rules);
        outside
    }

    fn write(&self, rules: &str) {
        let rules = rules.replace("PORT", &self.server.port.to_string());
        self.folder.write("gateway.toml", rules);
    }

    fn flag(&self) -> String {
        format!("--gateway={}", self.folder.path("gateway.toml"))
    }

    pub(crate) async fn frontend(&self, flags: &[&str]) -> Frontend {
        let authority = self.folder.path("authority.pem");
        let mut variables = vec![("LLM_KEY", KEY)];
        if self.folder.has("authority.pem") {
            variables.push(("SSL_CERT_FILE", &authority));
        }
        Frontend::with_variables(&variables, &[flags, &[&*self.flag()]].concat()).await
    }

    pub(crate) fn host(&self) -> String {
        format!("127.0.0.1:{}", self.server.port)
    }

    /// All that [`RULES`] allows.
    pub(crate) fn everything(&self) -> Value {
        json!({"services": ["llm"], "hosts": [self.host()]})
    }

    async fn accept(&self) -> Wire {
        Wire::on(self.server.accept().await)
    }

    /// Answers the next connection's request with `fine`, and gives its head.
    pub(crate) async fn answer(&self) -> String {
        self.accept().await.answer().await
    }
}

/// An instance with a gateway.
struct Scene {
    stack: Stack,
    outside: Outside,
    variables: BTreeMap<String, String>,
}

impl Scene {
    async fn start(flags: &[&str]) -> Self {
        let outside = Outside::start().await;
        Self::granting(outside.everything(), outside, flags).await
    }

    async fn granting(gateway: Value, outside: Outside, flags: &[&str]) -> Self {
        let stack = Stack::on(outside.frontend(flags).await, |program, _| program).await;
        Self::on(stack, outside, gateway).await
    }

    async fn on(stack: Stack, outside: Outside, gateway: Value) -> Self {
        grant(&stack, gateway).await.ok();
        Self {
            variables: variables(&stack).await,
            stack,
            outside,
        }
    }

    fn llm(&self) -> Api {
        Api::at(&self.variables["LLM_URL"])
    }

    /// A connection to the address in `variable`.
    async fn dial(&self, variable: &str) -> Wire {
        Wire::to(&self.variables[variable]).await
    }

    /// Both ends of a `CONNECT` to the mock server.
    async fn connect(&self) -> (Wire, Wire) {
        let mut near = self.dial("HTTPS_PROXY").await;
        let line = format!("CONNECT {}", self.outside.host());
        near.ask(&line, "").await.holds(200, "");
        (near, self.outside.accept().await)
    }

    /// Gives the head that the server got. It must be the first to come since the last was answered.
    async fn calls_llm(&self) -> String {
        let (reply, head) = tokio::join!(self.llm().get("/check").stream(), self.outside.answer());
        assert_eq!(reply.status(), 200);
        assert!(head.starts_with("GET /v1/check HTTP/1.1\r\n"), "{head}");
        head
    }

    /// Sends SIGHUP, and waits until each node has logged `outcome` once more.
    async fn reload(&mut self, outcome: &str) {
        for process in self.stack.frontend.processes() {
            let before = process.log().matches(outcome).count();
            process.signal(Signal::SIGHUP);
            until(outcome, async || {
                process.log().matches(outcome).count() > before
            })
            .await;
        }
    }

    fn logs(&mut self) -> String {
        let frontend = self.stack.frontend.processes().map(|it| it.log());
        frontend.collect::<String>() + &self.stack.executor.process.log()
    }
}

pub(crate) fn grant(instance: &Instance, gateway: Value) -> Call {
    instance.call(Method::PUT, "/gateway").json(gateway)
}

/// What a command starts with.
pub(crate) async fn variables(instance: &Instance) -> BTreeMap<String, String> {
    let answer = exec(instance, json!({"command": "env -0"})).await.ok();
    let pairs = answer["stdout"].as_str().unwrap().split('\0');
    let pairs = pairs.filter_map(|pair| pair.split_once('='));
    pairs
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}
