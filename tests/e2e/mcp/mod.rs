//! MCP, over HTTP and through `towline mcp`.

mod access;
mod agents;
mod ask;
mod bridge;
mod clients;
mod commands;
mod files;
mod hostile;
mod protocol;
mod sandboxes;

use std::path::Path;

use towline_tests::mcp::{EARLIER, LATEST, Mcp, answer, given, text};
use towline_tests::{Instance, Program, Stack, until};

/// A command that writes its process ID to the file `pid`, and then does nothing for long.
const SLEEPER: &str = "echo $$ >pid.new && mv pid.new pid && exec sleep 600";

fn number(text: &str, name: &str) -> u64 {
    given(text, name).parse().unwrap()
}

/// Waits for [`SLEEPER`] to start, and returns the wait for its end.
async fn sleeper(stack: &Stack) -> impl Future<Output = ()> + use<> {
    until("the command starts", async || stack.disk().has("pid")).await;
    let process = format!("/proc/{}", stack.disk().text("pid").trim());
    std::fs::remove_file(stack.path("pid")).unwrap();
    async move { until("the command ends", async || !Path::new(&process).exists()).await }
}

/// A script that has `towline` on its `PATH`.
fn shell(script: &str) -> Program {
    let script = format!("export PATH=\"${{1%/*}}:$PATH\"; {script}");
    Program::towline("towline").under(&["sh", "-ec", &script, "sh"])
}

/// The same, for the caller and with `$BOX` as the instance.
fn shell_for(instance: &Instance, script: &str) -> Program {
    shell(script)
        .env("TOWLINE_URL", instance.api.url())
        .env("TOWLINE_TOKEN", instance.api.token())
        .env("BOX", &instance.id)
}
