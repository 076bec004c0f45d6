//! Edits that race. Each puts its key before a file's last line, so one that is lost or repeated shows.

use std::time::Instant;

use rand::prelude::*;
use reqwest::Method;
use serde_json::{Value, json};

use super::client::outcome;
use super::{Fact, Kind, Outcome, Seen, Worker};
use crate::Instance;

const EDITED: &str = "edited";
const LAST_LINE: &str = "end\n";

impl Worker {
    /// Three at once: two by the API, of which one is sometimes bound to be refused, and one by MCP.
    pub(super) async fn race_edits(&mut self) {
        if !self.has_file_to_edit {
            let create = self.instance().put(&self.path(EDITED), LAST_LINE);
            let create = create.header("if-none-match", "*");
            self.has_file_to_edit = match self.send(create, &["precondition_failed"]).await {
                Ok(_) => true,
                Err(failure) => failure.reason == "precondition_failed",
            };
            return;
        }
        let (instance, misses) = (self.instance(), self.rng.random_bool(0.2));
        tokio::join!(
            self.edit(&instance, false),
            self.edit(&instance, misses),
            self.edit_by_mcp(&instance),
        );
        if self.rng.random_bool(0.3) {
            let began = Instant::now();
            if let Some(keys) = self.read_edits().await {
                let (count, last) = (keys.len(), keys.last().copied());
                self.record(began, Fact::EditsSeen { count, last });
            }
        }
    }

    async fn edit(&self, instance: &Instance, misses: bool) {
        let (began, key) = (Instant::now(), self.number());
        let (old, refusals) = match misses {
            true => ("absent\n", &["no_match"][..]),
            false => (LAST_LINE, &[][..]),
        };
        let edit = instance.call(Method::POST, "/files/edit");
        let edit = edit.query("path", &self.path(EDITED));
        let result = self.send(edit.json(insertion(key, old)), refusals).await;
        self.edited(began, Kind::Edit, key, outcome(&result));
    }

    async fn edit_by_mcp(&self, instance: &Instance) {
        let (began, key, path) = (Instant::now(), self.number(), self.path(EDITED));
        let mut arguments = insertion(key, LAST_LINE);
        arguments["path"] = path.as_str().into();
        let success = format!("Made 1 replacement in {path}.");
        let outcome = self.change(instance, "edit", arguments, &success).await;
        self.edited(began, Kind::McpEdit, key, outcome);
    }

    fn edited(&self, began: Instant, kind: Kind, key: u64, outcome: Outcome) {
        self.record(began, Fact::Edit { kind, key, outcome });
    }

    /// The keys in the file, oldest first.
    pub(super) async fn read_edits(&mut self) -> Option<Vec<u64>> {
        let (began, download) = (Instant::now(), self.instance().download(&self.path(EDITED)));
        let reply = match self.send(download, &["path_not_found"]).await {
            Ok(reply) => reply,
            Err(failure) => return (failure.reason == "path_not_found").then(Vec::new),
        };
        let text = String::from_utf8_lossy(&reply.body);
        let keys: Option<Vec<u64>> = text
            .strip_suffix(LAST_LINE)
            .and_then(|keys| keys.lines().map(|key| key.parse().ok()).collect());
        if keys.is_none() {
            let (file, seen) = (EDITED, Some(Seen::Torn));
            self.record(began, Fact::Read { file, seen });
        }
        Some(keys.unwrap_or_default())
    }
}

fn insertion(key: u64, old: &str) -> Value {
    json!({"old": old, "new": format!("{key}\n{LAST_LINE}")})
}
