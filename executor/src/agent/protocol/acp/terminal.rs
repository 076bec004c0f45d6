//! The end of what a tool's command has printed.

use std::io;
use std::pin::pin;

use futures_util::TryStreamExt;
use towline_shared::limits::MB;

use crate::agent::text::{Rope, Text, TextSpool};
use crate::memory::Spool;
use crate::utf8::{Characters, leading_fragment};

/// What is kept for the tool's result.
const MAX_OUTPUT: u64 = MB;

pub(super) struct Terminal {
    /// It is at least as long as what is kept, once it has anything.
    older: Rope,
    newer: Spool,
    total: u64,
}

impl Terminal {
    pub(super) fn new() -> Self {
        Self {
            older: Rope::default(),
            newer: Spool::new(),
            total: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.total == 0
    }

    pub(super) async fn add(&mut self, printed: Text) -> io::Result<()> {
        let mut chunks = pin!(printed.plain());
        while let Some(chunk) = chunks.try_next().await? {
            self.total += chunk.len() as u64;
            self.newer.push(chunk).await?;
            if self.newer.len() > MAX_OUTPUT {
                self.older = std::mem::replace(&mut self.newer, Spool::new())
                    .finish()
                    .into();
            }
        }
        Ok(())
    }

    pub(super) async fn into_text(self) -> io::Result<Text> {
        let output = self.older.then(self.newer.finish());
        let mut start = output.len().saturating_sub(MAX_OUTPUT);
        start += leading_fragment(&output.fetch(start..start + 3).await?) as u64;
        let (end, mut text) = (output.slice(start..u64::MAX), TextSpool::new());
        if let skipped @ 1.. = self.total - end.len() {
            let note = format!("[{skipped} earlier bytes are left out]\n");
            text.push(&Text::from(&*note)).await?;
        }
        let (mut chunks, mut characters) = (pin!(end.chunks()), Characters::default());
        while let Some(chunk) = chunks.try_next().await? {
            let whole = Text::from(&*String::from_utf8_lossy(&characters.add(&chunk)));
            text.push(&whole).await?;
        }
        Ok(text.finish())
    }
}
