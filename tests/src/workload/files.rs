//! Writers and readers of a few shared files.

use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rand::prelude::*;
use reqwest::Method;
use serde_json::json;

use super::client::outcome;
use super::versions::{content, identify};
use super::{Fact, Kind, Outcome, Seen, Worker};

pub(super) const BUSY: &str = "busy";
pub(super) const CALM: &str = "calm";
pub(super) const RESUMED: &str = "resumed";
const SWAPPED: &str = "swapped";
/// It holds its versions in base64, since MCP writes only text.
pub(super) const TEXT: &str = "text";
pub(super) const ALL: [&str; 5] = [BUSY, CALM, RESUMED, SWAPPED, TEXT];

impl Worker {
    pub(super) async fn write(&mut self, file: &'static str) {
        let (began, version) = (Instant::now(), self.number());
        let [form, put] = self.instance().uploads(&self.path(file), content(version));
        let upload = if self.rng.random() { form } else { put };
        let outcome = outcome(&self.trickle(upload, &[]).await);
        self.wrote(began, Kind::Upload, file, version, outcome);
        // Reads back, or most versions would be overwritten before any read saw them.
        if self.rng.random() {
            self.read(file).await;
        }
    }

    /// Replaces the version that it has read, in a race with another who does the same.
    pub(super) async fn swap(&mut self) {
        let Some((Seen::Version(old), etag)) = self.read(SWAPPED).await else {
            return;
        };
        let (began, version) = (Instant::now(), self.number());
        let upload = self.instance().put(&self.path(SWAPPED), content(version));
        let upload = match etag {
            Some(etag) => upload.header("if-match", &etag),
            None => upload.header("if-none-match", "*"),
        };
        let fact = Fact::Write {
            kind: Kind::Swap,
            file: SWAPPED,
            version,
            replaces: Some(old),
            outcome: outcome(&self.trickle(upload, &["precondition_failed"]).await),
        };
        self.record(began, fact);
    }

    /// What an upload must never do: the file is emptied, and then filled in two steps.
    pub(super) async fn overwrite_in_place(&mut self) {
        let (began, version, path) = (Instant::now(), self.number(), self.path(CALM));
        let command =
            format!("base64 -d | {{ dd bs=32 count=1 status=none; sleep 0.5; cat; }} > '{path}'");
        let body = json!({"command": command, "stdin": STANDARD.encode(content(version))});
        let exec = self.instance().call(Method::POST, "/exec").json(body);
        let outcome = outcome(&self.send(exec, &[]).await);
        self.wrote(began, Kind::Upload, CALM, version, outcome);
    }

    pub(super) async fn read_any(&mut self) {
        let file = ALL.choose(&mut self.rng).unwrap();
        self.read(file).await;
    }

    /// What the file held, with its `ETag`.
    pub(super) async fn read(&mut self, file: &'static str) -> Option<(Seen, Option<String>)> {
        let (began, download) = (Instant::now(), self.instance().download(&self.path(file)));
        let found = match self.send(download, &["path_not_found"]).await {
            Ok(reply) if file == TEXT => {
                let decoded = STANDARD.decode(&reply.body);
                Some((decoded.map_or(Seen::Torn, |bytes| identify(&bytes)), None))
            }
            Ok(reply) => Some((identify(&reply.body), reply.header("etag").map(Into::into))),
            Err(failure) if failure.reason == "path_not_found" => Some((Seen::Version(0), None)),
            Err(_) => None,
        };
        let seen = found.as_ref().map(|&(seen, _)| seen);
        self.record(began, Fact::Read { file, seen });
        found
    }

    pub(super) fn wrote(
        &self,
        began: Instant,
        kind: Kind,
        file: &'static str,
        version: u64,
        outcome: Outcome,
    ) {
        let fact = Fact::Write {
            kind,
            file,
            version,
            replaces: None,
            outcome,
        };
        self.record(began, fact);
    }
}
