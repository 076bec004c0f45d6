//! The `towline` command, as it is typed into a shell.

mod ask;
mod batches;
mod compression;
mod copy;
mod create;
mod dev;
mod exec;
mod gateway;
mod launch;
mod manage;
mod ports;
mod selective;
mod servers;
mod terminal;
mod tokens;
mod trees;
mod watching;

use towline_tests::{Folder, Frontend, Process, Program, Relay, Stack};

/// Someone with `towline` on the `PATH`, who works in a home directory that lasts between commands.
struct User {
    home: Folder,
    variables: Vec<(&'static str, String)>,
}

impl User {
    fn new() -> Self {
        Self {
            home: Folder::empty(),
            variables: Vec::new(),
        }
    }

    fn calling(frontend: &Frontend) -> Self {
        let mut user = Self::new();
        user.set("TOWLINE_URL", frontend.api().url());
        user.set("TOWLINE_TOKEN", frontend.api().token());
        user
    }

    /// With `$BOX` as the instance.
    fn of(stack: &Stack) -> Self {
        let variables = vec![
            ("TOWLINE_URL", stack.api.url().into()),
            ("TOWLINE_TOKEN", stack.api.token().into()),
            ("BOX", stack.id.clone()),
        ];
        Self {
            variables,
            ..Self::new()
        }
    }

    /// The same, with a connection that the test can break.
    async fn relayed(stack: &Stack) -> (Self, Relay) {
        let (mut user, relay) = (Self::of(stack), Relay::start().await);
        relay.forward_to(stack.frontend.address());
        user.set("TOWLINE_URL", format!("http://{}", relay.address()));
        (user, relay)
    }

    fn set(&mut self, name: &'static str, value: impl Into<String>) {
        self.variables.push((name, value.into()));
    }

    fn program(&self, script: &str) -> Program {
        let script = format!(
            "export PATH=\"${{1%/*}}:$PATH\" HOME='{}'; cd; umask 022; {script}",
            self.home.root()
        );
        let program = Program::towline("towline").under(&["sh", "-ec", &script, "sh"]);
        self.variables
            .iter()
            .fold(program, |program, (name, value)| program.env(name, value))
    }

    async fn runs(&self, script: &str) -> String {
        self.program(script).output().await
    }

    /// The process is the command itself, so it can be sent signals.
    fn starts(&self, command: &str) -> Process {
        self.program(&format!("exec {command}")).spawn()
    }

    async fn is_told(&self, script: &str, words: &str) {
        let said = self.program(script).refusal().await;
        assert!(said.contains(words), "{script}: {said}");
    }
}
