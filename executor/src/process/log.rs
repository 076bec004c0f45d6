//! The newest output of a process. Its bytes are numbered from 0, across both streams together.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::watch;
use towline_shared::api::process::{Exit, OutputPage};

use super::Printed;
use super::blocks::{Block, OpenBlock, Shelf, Stream};
use super::pipe::READ_SIZE;
use crate::utf8::{leading_fragment, whole_characters};

/// The most that waits behind an unfinished character, which may never be finished.
const MAX_HELD: u64 = 64 * 1024;

/// The full blocks that are kept even if neither the budget nor the disk has room. With the open one
/// they hold any one write, so a reader who keeps up loses nothing.
const MAX_LOOSE: usize = 3;

pub(super) struct Log {
    /// Oldest first: those that are drawn from the budget or on the disk, then those that are not yet.
    placed: VecDeque<Block>,
    loose: VecDeque<Block>,
    open: OpenBlock,
    capacity: u64,
    /// The start of a character that each stream has not finished.
    unfinished: [Vec<u8>; 2],
    /// The latest number at which neither was inside a character.
    settled: u64,
    pub(super) exit: Option<Exit>,
}

/// Adds to `log`. If there is no room anywhere, its oldest output goes early.
pub(super) async fn append(
    log: &watch::Sender<Log>,
    shelf: &mut Shelf,
    stream: Stream,
    bytes: Bytes,
) {
    log.send_modify(|log| log.push(stream, &bytes));
    drop(bytes);
    let oldest_loose = || log.borrow().loose.front().cloned();
    while let Some(block) = oldest_loose() {
        let placed = shelf.place(block).await;
        if placed.is_err() && log.borrow().loose.len() <= MAX_LOOSE {
            return;
        }
        log.send_if_modified(|log| {
            match placed {
                Ok(block) => {
                    log.loose.pop_front();
                    log.placed.push_back(block);
                }
                Err(_) => log.drop_oldest(),
            }
            false
        });
    }
}

impl Log {
    pub(super) fn new(capacity: u64) -> Self {
        Self {
            placed: VecDeque::new(),
            loose: VecDeque::new(),
            open: OpenBlock::default(),
            capacity,
            unfinished: Default::default(),
            settled: 0,
            exit: None,
        }
    }

    /// The number of the next byte.
    pub(super) fn end(&self) -> u64 {
        self.open.numbers.end
    }

    /// The number of the oldest byte that is kept.
    pub(super) fn start(&self) -> u64 {
        let oldest = self.oldest().map(|block| &block.numbers);
        oldest.unwrap_or(&self.open.numbers).start
    }

    /// How far the output may get ahead of a reader who is to lose none of it. While a block has
    /// found no room, the next write may push out all that came before.
    pub(super) fn lead(&self) -> u64 {
        match self.loose.is_empty() {
            true => self.capacity / 2,
            false => 0,
        }
    }

    /// The same for a reader who must lose none even of a write that is larger than the capacity.
    pub(super) fn safe_lead(&self) -> u64 {
        self.lead()
            .min(self.capacity.saturating_sub(READ_SIZE as u64))
    }

    /// The blocks that hold the byte `from` or a later one.
    pub(super) fn blocks(&self, from: u64) -> impl Iterator<Item = Block> {
        let is_past = move |block: &Block| block.numbers.end <= from;
        let placed = self.placed.range(self.placed.partition_point(is_past)..);
        let full = placed.chain(&self.loose).cloned();
        let all = full.chain(std::iter::once_with(|| self.open.copy()));
        all.filter(move |block| !is_past(block))
    }

    /// Where a page ends: never inside a character that may yet be finished.
    pub(super) fn page_end(&self) -> u64 {
        match self.exit {
            Some(_) => self.end(),
            None => self.settled.max(self.start()),
        }
    }

    /// Output for a caller who polls.
    pub(super) fn page(&self, after: u64) -> Printed<OutputPage> {
        let dropped = self.start().saturating_sub(after);
        let next = self.page_end().max(after);
        let blocks = Vec::from_iter(self.blocks(after));
        Printed {
            stdout: text(blocks.clone(), Stream::Stdout, after..next, dropped > 0),
            stderr: text(blocks, Stream::Stderr, after..next, dropped > 0),
            outline: OutputPage {
                stdout: String::new(),
                stderr: String::new(),
                next,
                dropped,
                returncode: self.exit.map(|exit| exit.returncode),
                incomplete: self.exit.is_some_and(|exit| exit.incomplete),
                out_of_memory: self.exit.is_some_and(|exit| exit.out_of_memory),
                timed_out: self.exit.is_some_and(|exit| exit.timed_out),
            },
        }
    }

    fn push(&mut self, stream: Stream, bytes: &[u8]) {
        let (mut rest, before) = (bytes, self.end());
        while !rest.is_empty() {
            self.loose.extend(self.open.push(stream, &mut rest));
        }
        self.settle(stream, bytes);
        // A block goes only when the rest fill the capacity without it, and never with this write.
        let spare = self.end().saturating_sub(self.capacity).min(before);
        while self.oldest().is_some_and(|it| it.numbers.end <= spare) {
            self.drop_oldest();
        }
    }

    /// Follows the characters in `bytes`, which have just been added.
    fn settle(&mut self, stream: Stream, bytes: &[u8]) {
        let end = self.end();
        let [stdout, stderr] = &mut self.unfinished;
        let (own, other) = match stream {
            Stream::Stdout => (stdout, stderr),
            Stream::Stderr => (stderr, stdout),
        };
        own.extend_from_slice(&bytes[bytes.len().saturating_sub(3)..]);
        own.drain(..whole_characters(own));
        if end - self.settled > MAX_HELD {
            other.clear();
        }
        if other.is_empty() && own.len() <= bytes.len() {
            self.settled = end - own.len() as u64;
        }
    }

    fn oldest(&self) -> Option<&Block> {
        self.placed.front().or(self.loose.front())
    }

    fn drop_oldest(&mut self) {
        self.placed.pop_front().or_else(|| self.loose.pop_front());
    }
}

/// One stream's bytes. After a gap they begin with a whole character.
fn text(
    blocks: Vec<Block>,
    stream: Stream,
    wanted: Range<u64>,
    is_after_gap: bool,
) -> BoxStream<'static, io::Result<Bytes>> {
    let mut may_skip = if is_after_gap { 3 } else { 0 };
    let pieces = stream::iter(blocks).then(move |block| block.pieces(wanted.clone()));
    let chunks = pieces.map_ok(move |pieces| {
        let own = pieces.filter_map(|(_, of, bytes)| (of == stream).then_some(bytes));
        let mut bytes = Bytes::from(Vec::from_iter(own).concat());
        let rest = bytes.split_off(leading_fragment(&bytes).min(may_skip));
        may_skip = match rest.is_empty() {
            true => may_skip - bytes.len(),
            false => 0,
        };
        rest
    });
    chunks.boxed()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

    fn read(page: Printed<OutputPage>) -> [Vec<u8>; 2] {
        [page.stdout, page.stderr].map(|text| {
            let chunks = text.try_collect::<Vec<_>>().now_or_never();
            chunks.unwrap().unwrap().concat()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn pages_add_up_to_each_stream_however_its_writes_are_split(
            texts in ["[aé字😀]{0,20}", "[aé字😀]{0,20}"],
            writes in vec((0..2usize, 1..6usize), 0..60),
        ) {
            let (mut log, mut rest) = (Log::new(1 << 20), texts.each_ref().map(|text| text.as_bytes()));
            let (mut seen, mut after) = ([String::new(), String::new()], 0);
            for (side, count) in writes.into_iter().chain([(0, 99), (1, 99)]) {
                let bytes = rest[side].split_off(..count.min(rest[side].len())).unwrap();
                log.push(STREAMS[side], bytes);
                let page = log.page(after);
                after = page.outline.next;
                for (seen, bytes) in seen.iter_mut().zip(read(page)) {
                    *seen += &String::from_utf8_lossy(&bytes);
                }
            }
            prop_assert_eq!(seen, texts);
        }

        #[test]
        fn the_newest_output_is_kept_across_blocks(
            writes in vec((0..2usize, prop_oneof![1..5usize, 32_755..32_770usize, 1..65_537usize]), 1..12),
            capacity in 0..200_000u64,
        ) {
            let (mut log, mut all) = (Log::new(capacity), Vec::new());
            for (letter, (side, count)) in (b'a'..).zip(writes) {
                all.push((log.end(), side, vec![letter; count]));
                log.push(STREAMS[side], &vec![letter; count]);
                prop_assert!(log.end() - log.start() >= capacity.min(log.end()).max(count as u64));
            }
            let (page, mut expected) = (log.page(0), [Vec::new(), Vec::new()]);
            for (start, side, bytes) in all {
                let gone = page.outline.dropped.saturating_sub(start) as usize;
                expected[side].extend_from_slice(&bytes[gone.min(bytes.len())..]);
            }
            prop_assert!(read(page) == expected);
        }
    }

    #[test]
    fn a_character_that_is_never_finished_holds_back_only_so_much() {
        let mut log = Log::new(1 << 20);
        log.push(Stream::Stderr, b"a\xe5");
        log.push(Stream::Stdout, b"b");
        assert_eq!(log.page_end(), 1);
        log.push(Stream::Stdout, &[b'b'; MAX_HELD as usize]);
        assert_eq!(log.page_end(), log.end());
    }
}
