//! A turn's events, for people: the answer on standard output, and the work on standard error.

use std::io;

use serde_json::Value;

use super::tool::{self, summary};
use crate::output::{self, clean_lines, text};

#[derive(Default)]
pub(super) struct Transcript {
    /// The agent's words so far, which the result often repeats.
    said: String,
    is_mid_line: bool,
    thought: String,
    /// The lines of a tool call, while they are the last that were shown.
    last_call: Vec<String>,
}

impl Transcript {
    pub(super) fn show(&mut self, event: &Value) -> io::Result<()> {
        let field = |name: &str| text(&event[name]);
        let (kind, is_piece) = (field("type"), event["delta"] == true);
        if !(kind == "thinking" && is_piece) {
            self.end_thought();
        }
        if !(kind == "assistant" && is_piece) {
            self.end_line()?;
        }
        if !matches!(&*kind, "tool_update" | "ask_user") {
            self.last_call.clear();
        }
        match &*kind {
            "assistant" => self.say(&field("content"))?,
            "thinking" => {
                self.thought += &field("content");
                if !is_piece || self.thought.ends_with('\n') {
                    self.end_thought();
                }
            }
            "tool_call" | "tool_update" => {
                let lines = tool::call(event);
                if lines != self.last_call {
                    lines.iter().for_each(|line| output::note(line));
                }
                self.last_call = lines;
            }
            "tool_result" => tool::result(event)
                .iter()
                .for_each(|line| output::note(line)),
            "notice" => output::note(&clean_lines(&field("content"))),
            "plan" => {
                for entry in event["entries"].as_array().into_iter().flatten() {
                    output::note(&summary(&format!(
                        "- {} ({})",
                        text(&entry["content"]),
                        text(&entry["status"])
                    )));
                }
            }
            "dropped" => output::note(&format!("({} events were missed)", field("count"))),
            "OUTPUT" if !self.said.trim_end().ends_with(field("result").trim()) => {
                self.say(&field("result"))?
            }
            _ => {}
        }
        if !is_piece {
            self.end_line()?;
        }
        Ok(())
    }

    /// Whether it has just shown all of the call that `question` is about.
    pub(super) fn ends_with(&self, question: &Value) -> bool {
        self.last_call.ends_with(&tool::in_full(question))
    }

    fn say(&mut self, words: &str) -> io::Result<()> {
        // A line that was ended here for a tool's sake has had its line break.
        let has_break = !self.is_mid_line && !self.said.is_empty() && !self.said.ends_with('\n');
        self.said += words;
        let words = words
            .strip_prefix('\n')
            .filter(|_| has_break)
            .unwrap_or(words);
        if !words.is_empty() {
            self.is_mid_line = !words.ends_with('\n');
        }
        output::write(clean_lines(words).as_bytes())
    }

    fn end_line(&mut self) -> io::Result<()> {
        match std::mem::take(&mut self.is_mid_line) {
            true => output::write(b"\n"),
            false => Ok(()),
        }
    }

    fn end_thought(&mut self) {
        let thought = std::mem::take(&mut self.thought);
        if !thought.trim().is_empty() {
            output::note(thought.trim());
        }
    }
}
