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

use serde_json::{Value, json};
use towline_tests::{Api, Call, Instance, Program, Reply, Stack, until};

const LATEST: &str = "2026-07-28";
const EARLIER: &str = "2025-11-25";

/// A command that writes its process ID to the file `pid`, and then does nothing for long.
const SLEEPER: &str = "echo $$ >pid.new && mv pid.new pid && exec sleep 600";

/// One of the two routes, as a client of one revision calls it.
#[derive(Clone)]
struct Mcp {
    api: Api,
    path: String,
    revision: &'static str,
}

impl Mcp {
    fn of(instance: &Instance) -> Self {
        let path = format!("/api/agent/{}/mcp", instance.id);
        Self {
            path,
            ..Self::of_tenant(&instance.api)
        }
    }

    fn of_tenant(api: &Api) -> Self {
        Self {
            api: api.clone(),
            path: "/mcp".to_owned(),
            revision: LATEST,
        }
    }

    fn speaking(self, revision: &'static str) -> Self {
        Self { revision, ..self }
    }

    fn post(&self) -> Call {
        self.api
            .post(&self.path)
            .header("accept", "application/json, text/event-stream")
            .header("content-type", "application/json")
            .header("mcp-protocol-version", self.revision)
    }

    fn request(&self, method: &str, mut params: Value) -> Call {
        let mut call = self.post();
        if self.revision == LATEST {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = LATEST.into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
            call = call.header("mcp-method", method);
            if let Some(name) = params["name"].as_str() {
                call = call.header("mcp-name", name);
            }
        }
        let message = json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params});
        call.body(message.to_string())
    }

    fn call(&self, tool: &str, arguments: Value) -> Call {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    async fn tools(&self) -> Vec<Value> {
        let listed = answer(&self.request("tools/list", json!({})).await);
        listed["result"]["tools"].as_array().unwrap().clone()
    }

    /// With spaces between.
    async fn names(&self) -> String {
        let tools = self.tools().await;
        let names = tools.iter().map(|tool| tool["name"].as_str().unwrap());
        names.collect::<Vec<_>>().join(" ")
    }

    async fn ok(&self, tool: &str, arguments: Value) -> String {
        text(&self.call(tool, arguments).await, false)
    }

    async fn fails(&self, tool: &str, arguments: Value, words: &str) {
        let text = text(&self.call(tool, arguments).await, true);
        assert!(text.contains(words), "{words:?} is not in {text:?}");
    }
}

/// The last message, whether the reply is JSON or events.
#[track_caller]
fn answer(reply: &Reply) -> Value {
    assert_eq!(reply.status, 200, "{reply:?}");
    let body = std::str::from_utf8(&reply.body).unwrap();
    let data = body.lines().rev().find_map(|it| it.strip_prefix("data:"));
    data.unwrap_or(body).parse().unwrap()
}

#[track_caller]
fn text(reply: &Reply, is_error: bool) -> String {
    let answer = answer(reply);
    assert_eq!(answer["result"]["isError"], is_error, "{answer}");
    let text = answer["result"]["content"][0]["text"].as_str();
    text.unwrap().to_owned()
}

/// What a result tells the model to give as the argument `name`.
#[track_caller]
fn given(text: &str, name: &str) -> String {
    let (_, rest) = text.rsplit_once(&format!("{name}=")).expect(text);
    rest.split([' ', ']', '.']).next().unwrap().to_owned()
}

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
