//! MCP's tools, called by one who believes what their results say, as a model does.

use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::client::RETRY_PAUSE;
use super::files::TEXT;
use super::runs::script;
use super::versions::content;
use super::{Fact, Kind, Outcome, Worker};
use crate::mcp::{Mcp, answer, given};
use crate::{Instance, KB};

const MAX_CALLS: usize = 4;

/// The advice that a fault may cause, and what it tells of the call.
const ADVICE: [(&str, Outcome); 4] = [
    ("Check whether it took effect", Outcome::Unknown),
    ("do not start it again", Outcome::Unknown),
    ("Try again shortly", Outcome::Refused),
    ("Remove files that are not needed", Outcome::Refused),
];

impl Worker {
    /// Comes back to the command for as long as a result says how.
    pub(super) async fn exec_by_mcp(&mut self) {
        let (began, key, instance) = (Instant::now(), self.number(), self.instance());
        let command = script(&key.to_string(), &self.shared.plan.ledger);
        let exec = json!({"command": command});
        let (mut outcome, mut said) = self.call_tool(&instance, "exec", exec).await;
        for _ in 1..MAX_CALLS {
            if !said.contains("process_id=") {
                break;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
            let process = json!({"process_id": given(&said, "process_id")});
            (outcome, said) = self.call_tool(&instance, "process_output", process).await;
            // The command has started, whatever became of this call.
            if outcome == Outcome::Refused {
                outcome = Outcome::Unknown;
            }
        }
        if said.contains("process_id=") {
            outcome = Outcome::Unknown;
        }
        let output = said.strip_suffix("[Exit code 0.]").unwrap_or(&said);
        let fact = Fact::Run {
            kind: Kind::McpExec,
            key,
            outcome,
            outputs: Vec::from_iter((outcome == Outcome::Done).then(|| output.to_owned())),
        };
        self.record(began, fact);
    }

    pub(super) async fn write_by_mcp(&mut self) {
        let (began, version) = (Instant::now(), self.number_within(32 * KB));
        let (instance, path) = (self.instance(), self.path(TEXT));
        let text = STANDARD.encode(content(version));
        let success = format!("Wrote {} bytes to {path}.", text.len());
        let arguments = json!({"path": path, "content": text});
        let outcome = self.change(&instance, "write", arguments, &success).await;
        self.wrote(began, Kind::McpWrite, TEXT, version, outcome);
        self.read(TEXT).await;
    }

    /// Calls a tool that says `success` if it succeeds.
    pub(super) async fn change(
        &self,
        instance: &Instance,
        tool: &str,
        arguments: Value,
        success: &str,
    ) -> Outcome {
        let (outcome, said) = self.call_tool(instance, tool, arguments).await;
        if outcome == Outcome::Done && said != success {
            self.surprise(format!("{tool} said {said:?}, and not {success:?}"));
        }
        outcome
    }

    /// With the result's text, if one came.
    async fn call_tool(
        &self,
        instance: &Instance,
        tool: &str,
        arguments: Value,
    ) -> (Outcome, String) {
        let (began, call) = (Instant::now(), Mcp::of(instance).call(tool, arguments));
        let message = match self.send(call, &[]).await {
            Ok(reply) => answer(&reply),
            Err(failure) => return (failure.outcome, String::new()),
        };
        let said = message["result"]["content"][0]["text"].as_str();
        let said = said.unwrap_or_default().to_owned();
        if message["result"]["isError"] == false {
            return (Outcome::Done, said);
        }
        self.record(began, Fact::Failed(format!("{tool}: {said}")));
        let is_forgotten = tool == "process_output" && said.contains("A sandbox forgets");
        let advice = ADVICE.iter().find(|(words, _)| said.contains(words));
        if advice.is_none() && !is_forgotten {
            self.surprise(format!("{tool} answered {message}"));
        }
        (advice.map_or(Outcome::Unknown, |advice| advice.1), said)
    }
}
