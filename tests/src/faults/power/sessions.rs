//! A caller that sends turns to one session. A turn's key is also its prompt, result and attachment.

use reqwest::Method;
use serde_json::json;

use super::Site;
use crate::faults::attempt::json_in;
use crate::{Call, data_url};

/// How many of the latest turns are sent again after a cut. A session keeps 17 keys.
const REPEATED: usize = 3;

pub(super) struct Talker {
    session: &'static str,
    /// The keys of the turns that ended well, in order.
    done: Vec<String>,
    cut: Option<String>,
    /// Those since the last check, by path.
    attachments: Vec<(String, String)>,
}

impl Talker {
    pub(super) fn new(session: &'static str) -> Self {
        Self {
            session,
            done: Vec::new(),
            cut: None,
            attachments: Vec::new(),
        }
    }

    pub(super) async fn work(&mut self, site: &Site, steps: usize) -> Option<()> {
        for _ in 0..steps {
            let key = site.number().to_string();
            self.cut = Some(key.clone());
            let answer = json_in(&site.send("turn", self.turn(site, &key)).await?);
            self.done.extend(self.cut.take());
            let path = answer["files"][0]["path"].as_str();
            self.attachments
                .extend(path.map(|path| (path.to_owned(), key)));
        }
        Some(())
    }

    fn turn(&self, site: &Site, key: &str) -> Call {
        let mut input = json!({"prompt": key, "session_id": self.session});
        if key.ends_with(['0', '3', '6']) {
            input["files"] = json!([{"name": "a.txt", "data": data_url("text/plain", key)}]);
        }
        let input = site.machine.instance.input(input);
        input.header("idempotency-key", key)
    }

    pub(super) async fn check(&mut self, site: &Site) {
        self.check_session(site).await;
        for (path, key) in std::mem::take(&mut self.attachments) {
            let reply = site.machine.instance.download(&path).await;
            if reply.body != key {
                site.violation(format!("an attachment was lost: {path} is {reply:?}"));
            }
        }
        for key in self.done.iter().rev().take(REPEATED) {
            let reply = self.turn(site, key).await;
            if json_in(&reply)["result"] != *key || runs(site, key) != 1 {
                let times = runs(site, key);
                site.violation(format!(
                    "a finished turn's key was lost: {key} ran {times} times: {reply:?}"
                ));
            }
        }
        let Some(key) = self.cut.take() else { return };
        let reply = self.turn(site, &key).await;
        let (answer, times) = (json_in(&reply), runs(site, &key));
        if times > 1 {
            site.violation(format!("a cut turn ran twice: {key}"));
        } else if answer["result"] == key {
            self.done.push(key);
        } else if answer["reason"] != "turn_interrupted" {
            site.violation(format!("a cut turn cannot be sent again: {reply:?}"));
        }
    }

    async fn check_session(&mut self, site: &Site) {
        let get = |route: &str| {
            let route = format!("/sessions/{}{route}", self.session);
            site.machine.instance.call(Method::GET, &route)
        };
        let (record, history) = (get("").await, json_in(&get("/messages").await));
        let messages = history["messages"].as_array().into_iter().flatten();
        let answers = messages.filter(|message| message["role"] == "assistant");
        let results: Vec<_> = answers.filter_map(|it| it["content"].as_str()).collect();
        if self.cut.is_some() && results.last().copied() == self.cut.as_deref() {
            self.done.extend(self.cut.take());
        }
        if results != self.done {
            let done = &self.done;
            site.violation(format!(
                "a finished turn was lost: {done:?} became {results:?}"
            ));
        }
        let has_run = |key: &String| runs(site, key) > 0;
        let is_new = self.done.is_empty() && !self.cut.iter().any(has_run);
        match json_in(&record)["status"].as_str() {
            Some("done" | "interrupted") => {}
            _ if is_new && record.status == 404 => {}
            _ => site.violation(format!("a session does not open: {record:?}")),
        }
    }
}

fn runs(site: &Site, key: &str) -> usize {
    let ledger = site.machine.notes.text("ledger");
    ledger.lines().filter(|line| *line == key).count()
}
