//! An ACP agent's updates during one prompt, as the events that every agent has and as a result.

use agent_client_protocol_schema::v1 as acp;

use super::news::{Chunk, Update};
use super::tool_news::ToolNews;
use super::tools::{Description, Tools};
use crate::agent::protocol::{cannot_hold, check_result_size, delta};
use crate::agent::session::Failure;
use crate::agent::text::{Text, TextSpool};
use crate::agent::turn::Turn;

pub(super) struct Updates<'a> {
    turn: &'a Turn,
    first_event: u64,
    tools: Tools<'a>,
    words: Messages,
    thoughts: Messages,
    result: TextSpool,
    result_size: u64,
}

/// Pieces of text, with a blank line put where one message ends and the next begins.
#[derive(Default)]
struct Messages {
    /// `None` before any text.
    line_breaks_at_end: Option<u64>,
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
            result: TextSpool::new(),
            result_size: 0,
        }
    }

    pub(super) async fn add(&mut self, update: Update) -> Result<(), Failure> {
        let event = match update {
            Update::Words(chunk) => {
                let (text, size) = self.words.piece(chunk);
                self.result_size += size;
                check_result_size(self.result_size)?;
                self.result.push(&text).await.map_err(cannot_hold)?;
                delta("assistant", text)
            }
            Update::Thoughts(chunk) => delta("thinking", self.thoughts.piece(chunk).0),
            Update::ToolCall(call) => {
                self.end_messages();
                return self.tools.begin(call).await;
            }
            Update::ToolProgress(news) => return self.tools.update(news).await,
            Update::Plan(event) => {
                self.end_messages();
                event
            }
            Update::Notice(event) => event,
        };
        self.turn.emit(event).await
    }

    /// All that is known of a tool call for which the agent asks permission.
    pub(super) async fn describe(&mut self, call: ToolNews) -> Result<Description, Failure> {
        self.end_messages();
        self.tools.describe(call).await
    }

    pub(super) fn has_begun(&self) -> bool {
        self.turn.next_event() != self.first_event
    }

    /// The result.
    pub(super) async fn finish(self) -> Result<Text, Failure> {
        self.tools.finish().await.map(|()| self.result.finish())
    }

    /// Not every agent gives its messages IDs.
    fn end_messages(&mut self) {
        self.words.has_ended = true;
        self.thoughts.has_ended = true;
    }
}

impl Messages {
    /// The text to add for `chunk`, and its size.
    fn piece(&mut self, chunk: Chunk) -> (Text, u64) {
        let is_new = std::mem::take(&mut self.has_ended) || self.id != chunk.message_id;
        let added = match self.line_breaks_at_end.filter(|_| is_new) {
            Some(before) => 2_u64.saturating_sub(before + chunk.line_breaks_at_start),
            None => 0,
        };
        let earlier = self.line_breaks_at_end.unwrap_or(0);
        self.line_breaks_at_end = Some(match chunk.line_breaks_at_end == chunk.size {
            true => earlier + added + chunk.size,
            false => chunk.line_breaks_at_end,
        });
        self.id = chunk.message_id;
        let text = Text::from(&"\n\n"[..added as usize]).then(chunk.text);
        (text, added + chunk.size)
    }
}
