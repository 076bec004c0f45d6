//! The start and the end of a command's output, half of the limit each.

use std::io;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

use crate::memory::{Spool, Spooled};
use crate::utf8::{leading_fragment, whole_characters};

pub(super) struct Capture {
    limit: u64,
    total: u64,
    start: Spool,
    /// The end is among these two. When the newer could hold all of it, it replaces the older.
    older: Spool,
    newer: Spool,
}

impl Capture {
    pub(super) fn new(limit: u64) -> Self {
        Self {
            limit,
            total: 0,
            start: Spool::new(),
            older: Spool::new(),
            newer: Spool::new(),
        }
    }

    pub(super) fn is_truncated(&self) -> bool {
        self.total > self.limit
    }

    pub(super) async fn add(&mut self, mut bytes: Bytes) -> io::Result<()> {
        self.total += bytes.len() as u64;
        let room = (self.limit / 2 - self.start.len()) as usize;
        let start = bytes.split_to(bytes.len().min(room));
        self.start.push(start).await?;
        self.newer.push(bytes).await?;
        if self.newer.len() >= self.limit.div_ceil(2) {
            self.older = std::mem::replace(&mut self.newer, Spool::new());
        }
        Ok(())
    }

    /// What is kept, without a character that the gap has cut.
    pub(super) async fn finish(self) -> io::Result<BoxStream<'static, io::Result<Bytes>>> {
        let is_truncated = self.is_truncated();
        let mut start = self.start.finish();
        let mut end = [self.older.finish(), self.newer.finish()];
        if is_truncated {
            let edge = start.len().saturating_sub(3);
            let last = gather([start.slice(edge..u64::MAX)]).await?;
            start = start.slice(0..edge + whole_characters(&last) as u64);

            let held = end[0].len() + end[1].len();
            end = skip(end, held.saturating_sub(self.limit.div_ceil(2)));
            let first = gather(end.each_ref().map(|part| part.slice(0..3))).await?;
            end = skip(end, leading_fragment(&first) as u64);
        }
        Ok(chunks([start].into_iter().chain(end)))
    }
}

fn skip([older, newer]: [Spooled; 2], count: u64) -> [Spooled; 2] {
    let of_newer = count.saturating_sub(older.len());
    [
        older.slice(count..u64::MAX),
        newer.slice(of_newer..u64::MAX),
    ]
}

fn chunks(parts: impl IntoIterator<Item = Spooled>) -> BoxStream<'static, io::Result<Bytes>> {
    let parts = stream::iter(Vec::from_iter(parts));
    parts.flat_map(Spooled::chunks).boxed()
}

async fn gather<const N: usize>(parts: [Spooled; N]) -> io::Result<Vec<u8>> {
    Ok(chunks(parts).try_collect::<Vec<_>>().await?.concat())
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_start_and_the_end_are_kept_in_whole_characters(text in "[aé字😀]{0,30}", limit in 0..60usize, chunk in 1..20usize) {
            let mut capture = Capture::new(limit as u64);
            for bytes in text.as_bytes().chunks(chunk) {
                capture.add(bytes.to_vec().into()).now_or_never().unwrap()?;
            }
            prop_assert_eq!(capture.is_truncated(), text.len() > limit);
            let expected = match text.len() > limit {
                false => text.clone(),
                true => [&text[..text.floor_char_boundary(limit / 2)], &text[text.ceil_char_boundary(text.len() - limit.div_ceil(2))..]].concat(),
            };
            let kept = capture.finish().now_or_never().unwrap()?;
            let kept: Vec<_> = kept.try_collect().now_or_never().unwrap()?;
            prop_assert_eq!(kept.concat(), expected.as_bytes());
        }
    }
}
