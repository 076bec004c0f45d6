//! A turn's events, for people: the answer on standard output, and the work on standard error.

use std::io;

use serde_json::Value;

use crate::output::{self, clean, clean_lines, text};

/// How much of a tool's arguments or result is shown.
const SUMMARY: usize = 200;

#[derive(Default)]
pub(super) struct Transcript {
    /// The agent's words so far, which the result often repeats.
    said: String,
    is_mid_line: bool,
    thought: String,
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
        match &*kind {
            "assistant" => self.say(&field("content"))?,
            "thinking" => {
                self.thought += &field("content");
                if !is_piece || self.thought.ends_with('\n') {
                    self.end_thought();
                }
            }
            "tool_call" => {
                output::note(&summary(&format!("> {} {}", field("name"), field("args"))))
            }
            "tool_result" => output::note(&summary(&format!(
                "  {}: {}",
                field("status"),
                field("result")
            ))),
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

    fn say(&mut self, words: &str) -> io::Result<()> {
        self.said += words;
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

fn summary(text: &str) -> String {
    match text.char_indices().nth(SUMMARY) {
        Some((end, _)) => clean(&text[..end]) + "…",
        None => clean(text.trim_end()),
    }
}
