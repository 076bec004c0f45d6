//! Text that is kept as it stands between the quotes of a JSON string. That is how it arrives, is
//! stored and is sent, so most of its uses are plain copies of a known length.

use std::io::{self, Write};

use bytes::Bytes;
use futures_util::stream::try_unfold;
use futures_util::{Stream, TryStreamExt};

use super::Rope;
use super::rope::CHUNK;
use crate::memory::Spool;
use crate::utf8::whole_characters;

/// A character outside the basic plane, as two escapes.
const LONGEST_ESCAPE: usize = 12;

#[derive(Clone, Default)]
pub(crate) struct Text(Rope);

/// A text that is being written. Async code pushes, and blocking code writes.
pub(crate) struct TextSpool(Spool);

/// The start of some bytes from inside a string, which parts no escape and no character.
pub(super) struct Run {
    pub(super) len: usize,
    /// Whether the closing quote follows.
    pub(super) is_last: bool,
}

impl Text {
    /// `literal` is a valid JSON string, with its quotes.
    pub(crate) fn from_literal(literal: &Rope) -> Self {
        Self(literal.slice(1..literal.len().saturating_sub(1)))
    }

    /// `escaped` is the inside of a valid JSON string.
    pub(crate) fn from_escaped(escaped: impl Into<Rope>) -> Self {
        Self(escaped.into())
    }

    pub(crate) fn escaped(&self) -> &Rope {
        &self.0
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn then(self, more: impl Into<Self>) -> Self {
        Self(self.0.then(more.into().0))
    }

    /// The text itself, in chunks of whole characters. It blocks.
    pub(crate) fn read_plain(&self) -> impl Iterator<Item = io::Result<Bytes>> {
        let mut at = 0;
        std::iter::from_fn(move || {
            let start = std::mem::replace(&mut at, u64::MAX);
            (start < self.0.len()).then(|| {
                let (plain, used) = unescape_start(self.0.read(start..start + CHUNK)?)?;
                at = start + used;
                Ok(plain)
            })
        })
    }

    /// For a caller that bounds the memory itself. It blocks.
    pub(crate) fn read_whole(&self) -> io::Result<String> {
        let mut whole = Vec::with_capacity(self.0.len() as usize);
        for chunk in self.read_plain() {
            whole.extend_from_slice(&chunk?);
        }
        String::from_utf8(whole).map_err(io::Error::other)
    }

    /// [`Self::read_plain`] for async code.
    pub(crate) fn plain(self) -> impl Stream<Item = io::Result<Bytes>> + Send + 'static {
        try_unfold((self.0, 0), async |(rope, at)| {
            if at == rope.len() {
                return Ok(None);
            }
            let (plain, used) = unescape_start(rope.fetch(at..at + CHUNK).await?)?;
            Ok(Some((plain, (rope, at + used))))
        })
    }
}

/// For what is small, since it draws nothing from the budget.
impl From<&str> for Text {
    fn from(text: &str) -> Self {
        let literal = serde_json::to_string(text).expect("a string is JSON");
        Self::from_literal(&literal.into())
    }
}

impl TextSpool {
    pub(crate) fn new() -> Self {
        Self(Spool::new())
    }

    /// After an error, or if it is cancelled, the spool must not be used.
    pub(crate) async fn push(&mut self, text: &Text) -> io::Result<()> {
        let mut chunks = std::pin::pin!(text.0.clone().chunks());
        while let Some(chunk) = chunks.try_next().await? {
            self.0.push(chunk).await?;
        }
        Ok(())
    }

    pub(crate) fn write(&mut self, text: &Text) -> io::Result<()> {
        text.0.write_to(&mut self.0)
    }

    pub(crate) fn write_plain(&mut self, mut plain: &str) -> io::Result<()> {
        while !plain.is_empty() {
            let (start, rest) = plain.split_at(plain.floor_char_boundary(CHUNK as usize));
            let literal = serde_json::to_vec(start)?;
            self.0.write_all(&literal[1..literal.len() - 1])?;
            plain = rest;
        }
        Ok(())
    }

    pub(crate) fn finish(self) -> Text {
        Text::from_escaped(self.0.finish())
    }
}

impl Run {
    /// Unless `is_all`, more may follow `bytes`.
    pub(super) fn at_start_of(bytes: &[u8], is_all: bool) -> Self {
        let run = |len, is_last| Self { len, is_last };
        let mut at = 0;
        while let Some(found) = memchr::memchr2(b'"', b'\\', &bytes[at..]) {
            at += found;
            let escape = match bytes[at..] {
                [b'"', ..] => return run(at, true),
                _ if !is_all && bytes.len() - at < LONGEST_ESCAPE => return run(at, false),
                [_, b'u', b'd' | b'D', high, _, _, b'\\', b'u', ..]
                    if b"89abAB".contains(&high) =>
                {
                    LONGEST_ESCAPE
                }
                [_, b'u', ..] => 6,
                _ => 2,
            };
            at = bytes.len().min(at + escape);
        }
        match is_all {
            true => run(bytes.len(), false),
            false => run(at + whole_characters(&bytes[at..]), false),
        }
    }
}

pub(super) fn quoted(run: &[u8]) -> Vec<u8> {
    [b"\"", run, b"\""].concat()
}

/// What the start of a chunk means, and how long that start is.
fn unescape_start(chunk: Bytes) -> io::Result<(Bytes, u64)> {
    let run = Run::at_start_of(&chunk, (chunk.len() as u64) < CHUNK);
    if run.is_last {
        return Err(io::Error::other("a stored text is damaged"));
    }
    let plain = match memchr::memchr(b'\\', &chunk[..run.len]) {
        Some(_) => serde_json::from_slice::<String>(&quoted(&chunk[..run.len]))?.into(),
        None => chunk.slice(..run.len),
    };
    Ok((plain, run.len as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_escape_or_character_is_parted_at_the_end_of_a_chunk() {
        for before in CHUNK as usize - 30..=CHUNK as usize {
            let start = "x".repeat(before);
            let text = Text::from_escaped(format!(r#"{start}😀\ud83d\ude00\\\"é\n"#));
            let chunks = text.read_plain().map(|chunk| chunk.unwrap().to_vec());
            let plain: String = chunks.map(|it| String::from_utf8(it).unwrap()).collect();
            assert!(plain == start + "😀😀\\\"é\n", "after {before}");
        }
    }
}
