//! Sessions: a conversation's history and its latest turn, kept on disk.
//!
//! The [`store`] has a file for each. That is a [`log`], or is in [`format1`] until its next turn.

mod commit;
mod format1;
mod history;
mod keys;
mod log;
mod messages;
mod name;
mod record;
mod store;
mod stored;
#[cfg(test)]
mod tests;

use std::io;

use towline_shared::api::agent::SessionId;

use super::text::Json;
use commit::Entry;
pub(super) use history::History;
use log::{Line, Log};
pub(super) use name::Cursor;
pub(super) use record::{Failure, Record};
pub(super) use store::{Page, Store};
pub(super) use stored::Ended;

/// The earlier turns of one session that an `Idempotency-Key` can still find.
const MAX_KEYED_TURNS: usize = 16;

/// A session that is having a turn.
pub(super) struct Session {
    pub(super) id: SessionId,
    pub(super) latest: Record,
    pub(super) past: Past,
    /// The latest turn as it is to be stored.
    entry: Entry<Line>,
    /// Turns before the latest that had an `Idempotency-Key`, oldest first.
    earlier: Vec<Entry<Line>>,
    /// What it was last read from or saved to.
    log: Option<Log>,
}

#[derive(Default)]
pub(super) struct Past {
    pub(super) history: History,
    /// What an ACP agent calls this session.
    pub(super) agent_session: Option<String>,
}

impl Session {
    /// What its history keeps alive: all of the file if it reads from that, and what is not in it.
    pub(super) fn pinned(&self) -> u64 {
        let History { lines, logged, .. } = &self.past.history;
        match self.log.as_ref().filter(|_| lines.blocks()) {
            Some(log) => log.size() + lines.len() - logged,
            None => lines.len(),
        }
    }

    /// The session with `turn` as its latest, and with the `history` that its caller sent. It blocks.
    fn begin(
        id: SessionId,
        stored: Option<Self>,
        mut turn: Record,
        history: History,
    ) -> io::Result<Self> {
        let (mut past, mut earlier, mut log) = (Past::default(), Vec::new(), None);
        if let Some(stored) = stored {
            (past, earlier, log) = (stored.past, stored.earlier, stored.log);
            turn.first_event = stored.latest.final_event() + 1;
            earlier.extend(as_earlier(stored.entry));
            earlier.drain(..earlier.len().saturating_sub(MAX_KEYED_TURNS));
        }
        past.history.take_over(history)?;
        Ok(Self {
            id,
            entry: Entry::of(&turn),
            latest: turn,
            past,
            earlier,
            log,
        })
    }

    /// Takes in the end of the latest turn, and the messages that it adds to the history. It blocks.
    fn end(&mut self, messages: impl IntoIterator<Item = Json>) -> io::Result<()> {
        self.entry = Entry {
            prompt: self.entry.prompt.take(),
            ..Entry::of(&self.latest)
        };
        self.past.history.extend(messages);
        self.past.history.forget_oldest()
    }
}

/// What is kept of a turn once another has begun.
fn as_earlier(mut turn: Entry<Line>) -> Option<Entry<Line>> {
    turn.prompt = None;
    turn.key.is_some().then_some(turn)
}

fn damaged(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("the file is damaged: {cause}"))
}
