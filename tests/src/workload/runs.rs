//! Turns and commands. Each notes its key in a ledger, which so shows how often it ran.

use std::time::Instant;

use rand::prelude::*;
use reqwest::Method;
use serde_json::json;

use super::client::{RETRY_PAUSE, field, outcome};
use super::{Fact, Kind, Outcome, Worker};

const MAX_TRIES: usize = 6;

pub(super) fn script(key: &str, ledger: &str) -> String {
    format!("echo {key} >> '{ledger}'; sleep 0.2; echo {key}")
}

impl Worker {
    /// Sent again with the same `Idempotency-Key` after a failure, and sometimes after a success.
    pub(super) async fn turn(&mut self) {
        let (began, key) = (Instant::now(), self.number());
        let (mut outcome, mut outputs) = (Outcome::Refused, Vec::new());
        for _ in 0..MAX_TRIES {
            let input = self.instance().input(json!({"prompt": key.to_string()}));
            // The directory keeps one workload's keys apart from the next one's.
            let unique = format!("{}-{key}", self.shared.plan.directory);
            match self
                .send(input.header("idempotency-key", &unique), &[])
                .await
            {
                Ok(reply) => {
                    outcome = Outcome::Done;
                    outputs.push(field(&reply, "result"));
                    if self.rng.random_bool(0.7) {
                        break;
                    }
                }
                Err(failure) if outcome == Outcome::Refused => outcome = failure.outcome,
                Err(failure) if failure.reason == "turn_interrupted" => break,
                Err(_) => {}
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        let kind = Kind::Turn;
        self.record(
            began,
            Fact::Run {
                kind,
                key,
                outcome,
                outputs,
            },
        );
    }

    pub(super) async fn command(&mut self) {
        let (began, key) = (Instant::now(), self.number());
        let body = json!({"command": script(&key.to_string(), &self.shared.plan.ledger)});
        let exec = self.instance().call(Method::POST, "/exec").json(body);
        let result = self.send(exec, &[]).await;
        let fact = Fact::Run {
            kind: Kind::Command,
            key,
            outcome: outcome(&result),
            outputs: result.iter().map(|reply| field(reply, "stdout")).collect(),
        };
        self.record(began, fact);
    }

    pub(super) async fn read_ledger(&mut self) -> bool {
        let began = Instant::now();
        let download = self.instance().download(&self.shared.plan.ledger);
        let Ok(reply) = self.send(download, &[]).await else {
            return false;
        };
        // An agent whose executor is killed before it has sent the prompt notes an empty line.
        let text = String::from_utf8_lossy(&reply.body);
        let keys = text.split_whitespace().map(|key| key.parse().unwrap());
        self.record(began, Fact::Ledger(keys.collect()));
        true
    }
}
