//! A client of MCP over HTTP.

use serde_json::{Value, json};

use crate::{Api, Call, Instance, Reply};

pub const LATEST: &str = "2026-07-28";
pub const EARLIER: &str = "2025-11-25";

/// One of the two routes, as a client of one revision calls it.
#[derive(Clone)]
pub struct Mcp {
    pub api: Api,
    pub path: String,
    pub revision: &'static str,
}

impl Mcp {
    pub fn of(instance: &Instance) -> Self {
        let path = format!("/api/agent/{}/mcp", instance.id);
        Self {
            path,
            ..Self::of_tenant(&instance.api)
        }
    }

    pub fn of_tenant(api: &Api) -> Self {
        Self {
            api: api.clone(),
            path: "/mcp".to_owned(),
            revision: LATEST,
        }
    }

    pub fn speaking(self, revision: &'static str) -> Self {
        Self { revision, ..self }
    }

    pub fn post(&self) -> Call {
        self.api
            .post(&self.path)
            .header("accept", "application/json, text/event-stream")
            .header("content-type", "application/json")
            .header("mcp-protocol-version", self.revision)
    }

    pub fn request(&self, method: &str, mut params: Value) -> Call {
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

    pub fn call(&self, tool: &str, arguments: Value) -> Call {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    pub async fn tools(&self) -> Vec<Value> {
        let listed = answer(&self.request("tools/list", json!({})).await);
        listed["result"]["tools"].as_array().unwrap().clone()
    }

    /// With spaces between.
    pub async fn names(&self) -> String {
        let tools = self.tools().await;
        let names = tools.iter().map(|tool| tool["name"].as_str().unwrap());
        names.collect::<Vec<_>>().join(" ")
    }

    pub async fn ok(&self, tool: &str, arguments: Value) -> String {
        text(&self.call(tool, arguments).await, false)
    }

    pub async fn fails(&self, tool: &str, arguments: Value, words: &str) {
        let text = text(&self.call(tool, arguments).await, true);
        assert!(text.contains(words), "{words:?} is not in {text:?}");
    }
}

/// The last message, whether the reply is JSON or events.
#[track_caller]
pub fn answer(reply: &Reply) -> Value {
    assert_eq!(reply.status, 200, "{reply:?}");
    let body = std::str::from_utf8(&reply.body).unwrap();
    let data = body.lines().rev().find_map(|it| it.strip_prefix("data:"));
    data.unwrap_or(body).parse().unwrap()
}

#[track_caller]
pub fn text(reply: &Reply, is_error: bool) -> String {
    let answer = answer(reply);
    assert_eq!(answer["result"]["isError"], is_error, "{answer}");
    let text = answer["result"]["content"][0]["text"].as_str();
    text.unwrap().to_owned()
}

/// What a result tells the model to give as the argument `name`.
#[track_caller]
pub fn given(text: &str, name: &str) -> String {
    let (_, rest) = text.rsplit_once(&format!("{name}=")).expect(text);
    rest.split([' ', ']', '.']).next().unwrap().to_owned()
}
