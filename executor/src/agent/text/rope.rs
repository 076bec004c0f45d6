//! Bytes that are joined from pieces, wherever those lie.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::Stream;
use futures_util::stream::try_unfold;

use crate::memory::{Spool, Spooled};
use crate::task::spawn_blocking;

/// What a reader is given at once.
pub(super) const CHUNK: u64 = 64 * 1024;

/// What a spool holds without drawing on the budget. It is as well off as plain bytes.
const SMALL: u64 = 16 * 1024;

/// Neighbours in memory become one piece while they are no longer than this together.
const JOIN: usize = 4 * 1024;

/// Bytes that do not change, and can be read from any place.
pub(crate) trait Source: Send + Sync + 'static {
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// Whether reading from `offset` on may wait for the disk.
    fn blocks(&self, _offset: u64) -> bool {
        true
    }
}

/// Clones and slices share the bytes.
#[derive(Clone, Default)]
pub(crate) struct Rope {
    /// Each with the place at which it ends. None is empty.
    pieces: Vec<(u64, Piece)>,
}

#[derive(Clone)]
enum Piece {
    Memory(Bytes),
    Stored(Arc<dyn Source>, Range<u64>),
}

struct Reader {
    rope: Rope,
    at: u64,
}

impl Rope {
    pub(crate) fn of(source: Arc<dyn Source>, range: Range<u64>) -> Self {
        let mut rope = Self::default();
        rope.add(Piece::Stored(source, range));
        rope
    }

    pub(crate) fn len(&self) -> u64 {
        self.pieces.last().map_or(0, |(end, _)| *end)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub(crate) fn push(&mut self, more: impl Into<Self>) {
        for (_, piece) in more.into().pieces {
            self.add(piece);
        }
    }

    pub(crate) fn then(mut self, more: impl Into<Self>) -> Self {
        self.push(more);
        self
    }

    /// As much of `range` as it has.
    pub(crate) fn slice(&self, range: Range<u64>) -> Self {
        let mut slice = Self::default();
        self.within(range).for_each(|piece| slice.add(piece));
        slice
    }

    /// Whether reading it may wait for the disk.
    pub(crate) fn blocks(&self) -> bool {
        self.pieces.iter().any(|(_, piece)| piece.blocks())
    }

    /// As much of `range` as it has. It blocks.
    pub(crate) fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        let size = range.end.min(self.len()).saturating_sub(range.start);
        let mut pieces = self.within(range.clone());
        if let (Some(Piece::Memory(bytes)), None) = (pieces.next(), pieces.next()) {
            return Ok(bytes);
        }
        let mut bytes = vec![0; size as usize];
        self.fill(&mut bytes, range.start).map(|()| bytes.into())
    }

    /// [`Self::read`] for async code. It changes threads only to wait for the disk.
    pub(crate) async fn fetch(&self, range: Range<u64>) -> io::Result<Bytes> {
        let part = self.slice(range);
        match part.blocks() {
            true => spawn_blocking(move || part.read(0..u64::MAX)).await?,
            false => part.read(0..u64::MAX),
        }
    }

    /// For async code, such as a response's body.
    pub(crate) fn chunks(self) -> impl Stream<Item = io::Result<Bytes>> + Send + 'static {
        try_unfold((self, 0), async |(rope, at)| {
            let chunk = rope.fetch(at..at + CHUNK).await?;
            Ok((!chunk.is_empty()).then_some((chunk, (rope, at + CHUNK))))
        })
    }

    /// It blocks, and has no buffer.
    pub(crate) fn reader(self) -> impl Read + Send + 'static {
        Reader { rope: self, at: 0 }
    }

    /// It blocks.
    pub(crate) fn read_chunks(&self) -> impl Iterator<Item = io::Result<Bytes>> {
        let starts = (0..self.len()).step_by(CHUNK as usize);
        starts.map(|at| self.read(at..at + CHUNK))
    }

    /// It blocks.
    pub(crate) fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        self.read_chunks()
            .try_for_each(|chunk| out.write_all(&chunk?))
    }

    /// The same bytes in one spool, which keeps nothing else alive. It blocks.
    pub(crate) fn copy(&self) -> io::Result<Self> {
        let mut copy = Spool::new();
        self.write_to(&mut copy).map(|()| copy.finish().into())
    }

    /// Whether working on it is too slight to be worth another thread. What is made of it at about
    /// its own size stays in memory too.
    pub(crate) fn is_small(&self) -> bool {
        self.len() <= SMALL / 2 && !self.blocks()
    }

    fn add(&mut self, piece: Piece) {
        let end = self.len() + piece.len();
        match (self.pieces.last_mut(), piece) {
            (_, piece) if piece.len() == 0 => {}
            (Some((last_end, Piece::Memory(last))), Piece::Memory(next))
                if last.len() + next.len() <= JOIN =>
            {
                (*last_end, *last) = (end, [&last[..], &next].concat().into());
            }
            (_, piece) => self.pieces.push((end, piece)),
        }
    }

    fn within(&self, range: Range<u64>) -> impl Iterator<Item = Piece> {
        let first = self.pieces.partition_point(|(end, _)| *end <= range.start);
        self.pieces[first..].iter().map_while(move |(end, piece)| {
            let start = end - piece.len();
            let (from, to) = (range.start.max(start), range.end.min(*end));
            (from < to).then(|| piece.slice(from - start, to - start))
        })
    }
}

impl Piece {
    fn len(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Stored(_, range) => range.end - range.start,
        }
    }

    fn blocks(&self) -> bool {
        matches!(self, Self::Stored(source, range) if source.blocks(range.start))
    }

    fn slice(&self, from: u64, to: u64) -> Self {
        match self {
            Self::Memory(bytes) => Self::Memory(bytes.slice(from as usize..to as usize)),
            Self::Stored(source, range) => {
                Self::Stored(source.clone(), range.start + from..range.start + to)
            }
        }
    }
}

impl Source for Rope {
    fn fill(&self, mut buffer: &mut [u8], offset: u64) -> io::Result<()> {
        for piece in self.within(offset..offset + buffer.len() as u64) {
            let (part, rest) = buffer.split_at_mut(piece.len() as usize);
            match piece {
                Piece::Memory(bytes) => part.copy_from_slice(&bytes),
                Piece::Stored(source, range) => source.fill(part, range.start)?,
            }
            buffer = rest;
        }
        match buffer.is_empty() {
            true => Ok(()),
            false => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    fn blocks(&self, offset: u64) -> bool {
        self.within(offset..u64::MAX).any(|piece| piece.blocks())
    }
}

impl Source for File {
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }
}

impl Source for Spooled {
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.slice(offset..u64::MAX).read_exact(buffer)
    }

    fn blocks(&self, offset: u64) -> bool {
        self.slice(offset..u64::MAX).is_on_disk()
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (self.rope.len() - self.at).min(buffer.len() as u64);
        self.rope.fill(&mut buffer[..count as usize], self.at)?;
        self.at += count;
        Ok(count as usize)
    }
}

impl From<Spooled> for Rope {
    fn from(spooled: Spooled) -> Self {
        let range = 0..spooled.len();
        let rope = Self::of(Arc::new(spooled), range);
        let is_held = rope.len() <= SMALL && !rope.blocks();
        let bytes = is_held.then(|| rope.read(0..SMALL).ok());
        bytes.flatten().map_or(rope, Self::from)
    }
}

/// For what is small, since it draws nothing from the budget.
impl From<Bytes> for Rope {
    fn from(bytes: Bytes) -> Self {
        let mut rope = Self::default();
        rope.add(Piece::Memory(bytes));
        rope
    }
}

impl From<String> for Rope {
    fn from(text: String) -> Self {
        Bytes::from(text.into_bytes().into_boxed_slice()).into()
    }
}

impl From<&'static str> for Rope {
    fn from(text: &'static str) -> Self {
        Bytes::from(text).into()
    }
}
