//! An ACP agent's updates during one prompt, as the events that every agent has and as a result.

use agent_client_protocol_schema::v1::{self as acp, ContentBlock, SessionUpdate};
use serde_json::{Value, json};

use super::tools::{Description, Tools};
use crate::agent::protocol::check_result_size;
use crate::agent::session::Failure;
use crate::agent::turn::{Turn, fields};

pub(super) struct Updates<'a> {
    turn: &'a Turn,
    first_event: u64,
    tools: Tools<'a>,
    words: Messages,
    thoughts: Messages,
    result: String,
}

/// Pieces of text, with a blank line put where one message ends and the next begins.
#[derive(Default)]
struct Messages {
    /// `None` before any text.
    line_breaks_at_end: Option<usize>,
    id: Option<acp::MessageId>,
    has_ended: bool,
}

impl<'a> Updates<'a> {
    pub(super) fn new(turn: &'a Turn) -> Self {
        Self {
            turn,
            first_event: turn.next_event(),
            tools: Tools::new(turn),
            words: Messages::default(),
            thoughts: Messages::default(),
            result: String::new(),
        }
    }

    pub(super) fn add(&mut self, update: SessionUpdate) -> Result<(), Failure> {
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => {
                let Some(text) = self.words.piece(chunk) else {
                    return Ok(());
                };
                self.result += &text;
                check_result_size(self.result.len())?;
                self.emit("assistant", json!({"content": text, "delta": true}))
            }
            SessionUpdate::AgentThoughtChunk(chunk) => match self.thoughts.piece(chunk) {
                Some(text) => self.emit("thinking", json!({"content": text, "delta": true})),
                None => Ok(()),
            },
            SessionUpdate::ToolCall(call) => {
                self.end_messages();
                self.tools.begin(call)
            }
            SessionUpdate::ToolCallUpdate(update) => self.tools.update(update),
            SessionUpdate::Plan(plan) => {
                self.end_messages();
                self.emit("plan", json!({"entries": plan.entries}))
            }
            SessionUpdate::Notice(notice) => {
                let lines: Vec<_> = [notice.title]
                    .into_iter()
                    .chain(notice.description)
                    .collect();
                let notice = json!({"severity": notice.severity, "content": lines.join("\n")});
                self.emit("notice", notice)
            }
            _ => Ok(()),
        }
    }

    /// All that is known of a tool call for which the agent asks permission.
    pub(super) fn describe(&mut self, call: acp::ToolCallUpdate) -> Result<Description, Failure> {
        self.end_messages();
        self.tools.describe(call)
    }

    pub(super) fn has_begun(&self) -> bool {
        self.turn.next_event() != self.first_event
    }

    /// The result.
    pub(super) fn finish(self) -> Result<String, Failure> {
        self.tools.finish().map(|()| self.result)
    }

    /// Not every agent gives its messages IDs.
    fn end_messages(&mut self) {
        self.words.has_ended = true;
        self.thoughts.has_ended = true;
    }

    fn emit(&self, kind: &str, rest: Value) -> Result<(), Failure> {
        self.turn.emit(fields(kind, rest)).map(drop)
    }
}

impl Messages {
    /// The text to add for `chunk`, if it has any.
    fn piece(&mut self, chunk: acp::ContentChunk) -> Option<String> {
        let mut text = match chunk.content {
            ContentBlock::Text(block) if !block.text.is_empty() => block.text,
            _ => return None,
        };
        let is_new = std::mem::take(&mut self.has_ended) || self.id != chunk.message_id;
        if let Some(before) = self.line_breaks_at_end.filter(|_| is_new) {
            let after = text.len() - text.trim_start_matches('\n').len();
            text.insert_str(0, &"\n".repeat(2_usize.saturating_sub(before + after)));
        }
        let earlier = self.line_breaks_at_end.unwrap_or(0);
        self.line_breaks_at_end = Some(match text.trim_end_matches('\n').len() {
            0 => earlier + text.len(),
            words => text.len() - words,
        });
        self.id = chunk.message_id;
        Some(text)
    }
}
