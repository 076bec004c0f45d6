//! A session's messages. They are never parsed, and lie wherever they came from. What reads them blocks.

use std::io::{self, BufRead, BufReader};
use std::sync::Arc;

use towline_shared::limits::MB;

use crate::agent::text::{Json, Rope, Source};

/// The oldest messages go when a history passes this, though never those of the latest turn.
const MAX_SIZE: u64 = 16 * MB;

/// What is compared at once.
const PIECE: u64 = 32 * 1024;

#[derive(Clone, Default)]
pub(in crate::agent) struct History {
    /// A JSON object on each.
    pub(super) lines: Rope,
    pub(super) count: u64,
    /// How many of the first bytes are the last ones of the history in the session's log.
    pub(super) logged: u64,
}

/// Lines, with a comma in the place of each line break.
struct Commas(Rope);

impl History {
    /// `lines` has `count` JSON objects, each of which begins a line and is followed by a line break.
    pub(in crate::agent) fn new(lines: impl Into<Rope>, count: usize) -> Self {
        Self {
            lines: lines.into(),
            count: count as u64,
            logged: 0,
        }
    }

    pub(in crate::agent) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// As an array. It reads nothing.
    pub(in crate::agent) fn to_json(&self) -> Json {
        let commas = Arc::new(Commas(self.lines.clone()));
        let items = Rope::of(commas, 0..self.lines.len().saturating_sub(1));
        Json::from_raw(Rope::from("[").then(items).then("]"))
    }

    pub(super) fn extend(&mut self, messages: impl IntoIterator<Item = Json>) {
        for message in messages {
            self.lines.push(Rope::from(message).then("\n"));
            self.count += 1;
        }
    }

    /// It is not if something else has written a shorter file over the one that it lies in.
    pub(super) fn is_readable(&self) -> bool {
        self.lines.read_chunks().all(|chunk| chunk.is_ok())
    }

    /// Takes a caller's history, unless this one is longer, as it is when the caller has missed a turn.
    pub(super) fn take_over(&mut self, mut given: Self) -> io::Result<()> {
        if given.count >= self.count {
            given.forget_oldest()?;
            // Some clients send back every history that they get, and it need not be written again.
            if self.is_start_of(&given)? {
                given.logged = self.logged;
            }
            *self = given;
        }
        Ok(())
    }

    /// Reads only the messages that go.
    pub(super) fn forget_oldest(&mut self) -> io::Result<()> {
        let mut reader = BufReader::new(self.lines.clone().reader());
        let (mut gone, mut count) = (0, self.count);
        // Line breaks are no part of the size.
        while count > 2 && self.lines.len() - gone > MAX_SIZE + count {
            gone += reader.skip_until(b'\n')? as u64;
            count -= 1;
        }
        *self = Self {
            lines: self.lines.slice(gone..u64::MAX),
            count,
            logged: self.logged.saturating_sub(gone),
        };
        Ok(())
    }

    fn is_start_of(&self, other: &Self) -> io::Result<bool> {
        let size = self.lines.len();
        for at in (0..size).step_by(PIECE as usize) {
            let piece = at..size.min(at + PIECE);
            if self.lines.read(piece.clone())? != other.lines.read(piece)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Source for Commas {
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.0.fill(buffer, offset)?;
        let mut rest = buffer;
        while let Some(at) = memchr::memchr(b'\n', rest) {
            rest[at] = b',';
            rest = &mut rest[at..];
        }
        Ok(())
    }

    fn blocks(&self, offset: u64) -> bool {
        Source::blocks(&self.0, offset)
    }
}
