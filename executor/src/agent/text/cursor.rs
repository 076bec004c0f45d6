//! A place in a rope, with the bytes that follow it at hand.

use std::io;
use std::ops::Range;

use bytes::Bytes;

use super::Rope;
use super::rope::CHUNK;
use super::string::Run;

/// More than any escape or character takes.
const AHEAD: u64 = 16;

/// Whatever reads blocks.
pub(super) struct Cursor {
    rope: Rope,
    pub(super) at: u64,
    window: Bytes,
    window_start: u64,
}

impl Cursor {
    pub(super) fn new(rope: Rope) -> Self {
        Self {
            rope,
            at: 0,
            window: Bytes::new(),
            window_start: 0,
        }
    }

    /// Some of the next bytes. There are none only at the end.
    pub(super) fn ahead(&mut self) -> io::Result<&[u8]> {
        let end = self.window_end();
        if self.at > end || (self.at + AHEAD > end && end < self.rope.len()) {
            self.window = self.rope.read(self.at..self.at + CHUNK)?;
            self.window_start = self.at;
        }
        Ok(&self.window[(self.at - self.window_start) as usize..])
    }

    /// Moves up to the first byte that `stops` it, and gives that byte.
    pub(super) fn seek(&mut self, mut stops: impl FnMut(u8) -> bool) -> io::Result<Option<u8>> {
        loop {
            let bytes = self.ahead()?;
            let found = bytes.iter().position(|&byte| stops(byte));
            let (count, byte) = (found.unwrap_or(bytes.len()), found.map(|at| bytes[at]));
            self.at += count as u64;
            if byte.is_some() || count == 0 {
                return Ok(byte);
            }
        }
    }

    /// Moves over up to `most` bytes inside a string, and gives them. With the last of them it says
    /// `true`, and the closing quote is next unless the rope has ended.
    pub(super) fn run(&mut self, most: usize) -> io::Result<(&[u8], bool)> {
        let left = self.rope.len().saturating_sub(self.at);
        let bytes = self.ahead()?;
        let bytes = &bytes[..bytes.len().min(most)];
        let is_all = bytes.len() as u64 == left;
        let run = Run::at_start_of(bytes, is_all);
        let start = (self.at - self.window_start) as usize;
        self.at += run.len as u64;
        Ok((&self.window[start..][..run.len], run.is_last || is_all))
    }

    /// What is at hand of it need not be read again.
    pub(super) fn slice(&self, range: Range<u64>) -> Rope {
        if range.start < self.window_start || range.end > self.window_end() {
            return self.rope.slice(range);
        }
        let place = |at| (at - self.window_start) as usize;
        self.window
            .slice(place(range.start)..place(range.end))
            .into()
    }

    fn window_end(&self) -> u64 {
        self.window_start + self.window.len() as u64
    }
}
