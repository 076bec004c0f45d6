//! E2B's uploads, and its stream of a process's output.

use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rand::prelude::*;
use reqwest::Response;
use serde_json::json;

use super::client::outcome;
use super::files::BUSY;
use super::versions::content;
use super::{Fact, Kind, Outcome, Worker};
use crate::e2b::{Connected, Door, STREAM, envelope, shell, take_message};
use crate::{KB, multipart};

/// How many lines a process prints on each side of its pause.
const LINES: u64 = 300;

impl Worker {
    pub(super) async fn upload_by_e2b(&mut self) {
        let Some(sandbox) = self.find_door().await else {
            return;
        };
        let (began, version) = (Instant::now(), self.number_within(128 * KB));
        let upload = sandbox.call("POST /files").query("path", &self.path(BUSY));
        let upload = match self.rng.random() {
            true => upload.form(multipart(&[("file", &content(version)[..])])),
            false => upload.body(content(version)),
        };
        let outcome = outcome(&self.trickle(upload, &[]).await);
        self.wrote(began, Kind::E2bUpload, BUSY, version, outcome);
        if self.rng.random() {
            self.read(BUSY).await;
        }
    }

    pub(super) async fn run_by_e2b(&mut self) {
        let Some(sandbox) = self.find_door().await else {
            return;
        };
        let (began, key, ledger) = (Instant::now(), self.number(), &self.shared.plan.ledger);
        let (middle, last) = (key + LINES, key + 2 * LINES);
        let script = format!(
            "echo {key} >> '{ledger}'; seq {key} {middle}; sleep 0.1; exec seq {} {last}",
            middle + 1
        );
        let start = json!({"process": shell(&script), "stdin": false});
        let start = sandbox
            .call("POST /process.Process/Start")
            .header("content-type", STREAM)
            .body(envelope(0, &start.to_string()));
        let mut printed = Vec::new();
        let outcome = match self.open(start.into_request(), &[]).await {
            Ok(response) => self.follow(response, &mut printed).await,
            Err(failure) => failure.outcome,
        };
        let expected: String = (key..=last).map(|line| line.to_string() + "\n").collect();
        let fact = Fact::Shell {
            kind: Kind::E2bProcess,
            key,
            outcome,
            sent: expected.len(),
            echoed: printed.len(),
            is_faithful: expected.as_bytes().starts_with(&printed),
        };
        self.record(began, fact);
    }

    /// Only a broken connection excuses a stream that does not end with the exit code 0.
    async fn follow(&self, mut response: Response, printed: &mut Vec<u8>) -> Outcome {
        let (mut received, mut others) = (Vec::new(), Vec::new());
        loop {
            match response.chunk().await {
                Ok(Some(chunk)) => received.extend_from_slice(&chunk),
                Ok(None) => break,
                Err(_) => return Outcome::Unknown,
            }
            while let Some(message) = take_message(&mut received) {
                let event = &message["event"];
                if let Some(data) = event["data"]["stdout"].as_str() {
                    printed.extend(STANDARD.decode(data).unwrap());
                } else if event.get("keepalive").is_none() {
                    others.push(message);
                }
            }
        }
        if let [start, end, last] = &others[..]
            && start["event"]["start"]["pid"].is_u64()
            && end["event"]["end"]["exitCode"] == 0
            && *last == json!({"last": {}})
            && received.is_empty()
        {
            return Outcome::Done;
        }
        self.surprise(format!("a process's stream ended after {others:?}"));
        Outcome::Unknown
    }

    /// Each node has a port of its own for it, and another after a restart. The pass works at all.
    async fn find_door(&mut self) -> Option<Connected> {
        let api = self.instance().api;
        let reply = self.send(api.get("/api/e2b"), &[]).await.ok()?;
        Some(Connected {
            door: Door::named_in(&reply, &api),
            ..self.shared.plan.doors.e2b.clone()
        })
    }
}
