//! The newest output of a process. Its bytes are numbered from 0, across both streams together.

use std::collections::VecDeque;

use towline_shared::api::process::{Exit, OutputPage};

use super::text::{leading_fragment, whole_characters};

/// Short writes to one stream are joined up to this size.
const JOIN_SIZE: usize = 16 * 1024;

/// What a chunk costs beyond its bytes, so that writes of one byte are bounded too.
const CHUNK_COST: usize = 64;

/// The most that waits behind an unfinished character, which may never be finished.
const MAX_HELD: u64 = 64 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

pub(super) struct Log {
    chunks: VecDeque<Chunk>,
    capacity: usize,
    size: usize,
    /// The number of the next byte.
    pub(super) end: u64,
    pub(super) exit: Option<Exit>,
}

struct Chunk {
    start: u64,
    stream: Stream,
    bytes: Vec<u8>,
}

impl Log {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            chunks: VecDeque::new(),
            capacity,
            size: 0,
            end: 0,
            exit: None,
        }
    }

    pub(super) fn push(&mut self, stream: Stream, bytes: &[u8]) {
        match self.chunks.back_mut() {
            Some(last) if last.stream == stream && last.bytes.len() + bytes.len() <= JOIN_SIZE => {
                last.bytes.extend_from_slice(bytes)
            }
            _ => {
                self.chunks.push_back(Chunk {
                    start: self.end,
                    stream,
                    bytes: bytes.to_vec(),
                });
                self.size += CHUNK_COST;
            }
        }
        self.size += bytes.len();
        self.end += bytes.len() as u64;
        // A chunk goes only when the rest fill the capacity without it.
        while let Some(oldest) = self
            .chunks
            .pop_front_if(|oldest| self.size - oldest.cost() > self.capacity)
        {
            self.size -= oldest.cost();
        }
    }

    /// The number of the oldest byte that is kept.
    pub(super) fn start(&self) -> u64 {
        self.chunks.front().map_or(self.end, |oldest| oldest.start)
    }

    /// What is kept from the byte `from` on, each piece with its number.
    pub(super) fn pieces(&self, from: u64) -> impl Iterator<Item = (u64, Stream, &[u8])> {
        let first = self
            .chunks
            .partition_point(|chunk| chunk.start + chunk.bytes.len() as u64 <= from);
        self.chunks.range(first..).map(move |chunk| {
            let skipped = from.saturating_sub(chunk.start);
            (
                chunk.start + skipped,
                chunk.stream,
                &chunk.bytes[skipped as usize..],
            )
        })
    }

    /// Output as text, for a caller who polls. It never ends inside a character that may yet be finished.
    pub(super) fn page(&self, after: u64) -> OutputPage {
        let dropped = self.start().saturating_sub(after);
        let mut next = self.end;
        while self.exit.is_none() {
            let unfinished = [Stream::Stdout, Stream::Stderr]
                .into_iter()
                .filter_map(|stream| self.unfinished(stream, after, next));
            match unfinished.min() {
                Some(start) if self.end - start <= MAX_HELD => next = start,
                _ => break,
            }
        }
        let text = |stream| {
            let bytes = self
                .numbered(stream, after, next)
                .map(|(_, piece)| piece)
                .collect::<Vec<_>>()
                .concat();
            let orphaned = if dropped > 0 {
                leading_fragment(&bytes)
            } else {
                0
            };
            String::from_utf8_lossy(&bytes[orphaned..]).into_owned()
        };
        OutputPage {
            stdout: text(Stream::Stdout),
            stderr: text(Stream::Stderr),
            next,
            dropped,
            returncode: self.exit.map(|exit| exit.returncode),
            incomplete: self.exit.is_some_and(|exit| exit.incomplete),
        }
    }

    /// Where a character starts that `stream` has not finished by the byte `to`.
    fn unfinished(&self, stream: Stream, from: u64, to: u64) -> Option<u64> {
        let pieces: Vec<_> = self.numbered(stream, from, to).collect();
        let backwards = pieces.iter().rev().flat_map(|&(start, piece)| {
            piece
                .iter()
                .enumerate()
                .rev()
                .map(move |(at, &byte)| (start + at as u64, byte))
        });
        let (mut numbers, mut bytes): (Vec<_>, Vec<_>) = backwards.take(3).unzip();
        numbers.reverse();
        bytes.reverse();
        numbers.get(whole_characters(&bytes)).copied()
    }

    fn numbered(&self, stream: Stream, from: u64, to: u64) -> impl Iterator<Item = (u64, &[u8])> {
        let pieces = self.pieces(from).take_while(move |&(start, ..)| start < to);
        let pieces = pieces.filter(move |&(_, of, _)| of == stream);
        pieces
            .map(move |(start, _, piece)| (start, &piece[..piece.len().min((to - start) as usize)]))
    }
}

impl Chunk {
    fn cost(&self) -> usize {
        self.bytes.len() + CHUNK_COST
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn pages_add_up_to_each_stream_however_its_writes_are_split(
            texts in ["[aé字😀]{0,20}", "[aé字😀]{0,20}"],
            writes in vec((0..2usize, 1..6usize), 0..60),
        ) {
            let (mut log, mut rest) = (Log::new(1 << 20), texts.each_ref().map(|text| text.as_bytes()));
            let (mut read, mut after) = ([String::new(), String::new()], 0);
            for (side, count) in writes.into_iter().chain([(0, 99), (1, 99)]) {
                let bytes = rest[side].split_off(..count.min(rest[side].len())).unwrap();
                log.push([Stream::Stdout, Stream::Stderr][side], bytes);
                let page = log.page(after);
                (read[0], read[1], after) = (read[0].clone() + &page.stdout, read[1].clone() + &page.stderr, page.next);
            }
            prop_assert_eq!(read, texts);
        }
    }
}
