//! The newest of a turn's events. They lie end to end in batches, and a full batch moves to a file.

use std::collections::VecDeque;
use std::sync::Arc;

use towline_shared::budget::Share;

use super::text::{Json, Rope};
use crate::chunks;
use crate::memory::Spool;

/// A running turn holds about this much outside the budget.
const BATCH_SIZE: u64 = 512 * 1024;

/// What a watcher reads at once of a batch that is on disk.
const READ_AHEAD: u64 = 32 * 1024;

pub(super) struct Events {
    /// The number of the oldest event that is kept, and that of the next.
    pub(super) oldest: u64,
    pub(super) next: u64,
    /// The size of those from the oldest on.
    kept: u64,
    batches: VecDeque<Batch>,
}

struct Batch {
    first: u64,
    json: Rope,
    /// Where each event ends.
    ends: Vec<u32>,
    is_open: bool,
    /// Covers it if no disk would take it.
    share: Option<Share>,
}

/// Events that follow one another.
#[derive(Default)]
pub(super) struct Stretch {
    json: Rope,
    sizes: VecDeque<u32>,
}

/// A batch that takes no more events, on its way to a file or back.
pub(super) struct Closed {
    first: u64,
    json: Rope,
    share: Option<Share>,
}

impl Events {
    pub(super) fn starting_at(next: u64) -> Self {
        Self {
            oldest: next,
            next,
            kept: 0,
            batches: VecDeque::new(),
        }
    }

    pub(super) fn push(&mut self, event: Json) {
        self.kept += event.rope().len();
        match self.batches.back_mut().filter(|batch| batch.is_open) {
            Some(batch) => {
                batch.json.push(event);
                batch.ends.push(batch.json.len() as u32);
            }
            None => self.batches.push_back(Batch {
                first: self.next,
                ends: vec![event.rope().len() as u32],
                json: event.into(),
                is_open: true,
                share: None,
            }),
        }
        self.next += 1;
    }

    /// Forgets the oldest until the rest take no more than `size`.
    pub(super) fn trim(&mut self, size: u64) {
        while let Some(batch) = self.batches.front().filter(|_| self.kept > size) {
            let index = (self.oldest - batch.first) as usize;
            self.kept -= u64::from(batch.ends[index] - batch.start_of(index));
            self.oldest += 1;
            if index + 1 == batch.ends.len() {
                self.batches.pop_front();
            }
        }
    }

    /// The event with that number. Where that is on disk, some that follow it come too.
    pub(super) fn starting_with(&self, number: u64) -> Option<Stretch> {
        let place = self.batches.partition_point(|batch| batch.first <= number);
        let batch = &self.batches[place.checked_sub(1)?];
        let index = (number - batch.first) as usize;
        let (start, mut end) = (batch.ends.get(index).map(|_| batch.start_of(index))?, 0);
        let ahead = if batch.is_open { 0 } else { READ_AHEAD };
        let mut sizes = VecDeque::new();
        for next in batch.ends[index..].iter().map(|next| next - start) {
            if end > 0 && u64::from(next) > ahead {
                break;
            }
            sizes.push_back(next - std::mem::replace(&mut end, next));
        }
        let json = batch.json.slice(start.into()..(start + end).into());
        Some(Stretch { json, sizes })
    }

    pub(super) fn close_if_full(&mut self) -> Option<Closed> {
        self.close_if_over(BATCH_SIZE)
    }

    pub(super) fn close_if_over(&mut self, size: u64) -> Option<Closed> {
        let is_due = |batch: &&mut Batch| batch.is_open && batch.json.len() > size;
        self.batches.back_mut().filter(is_due).map(Batch::close)
    }

    /// Every batch, wherever it lies.
    pub(super) fn close_all(&mut self) -> Vec<Closed> {
        self.batches.iter_mut().map(Batch::close).collect()
    }

    /// What its batches take up. The oldest holds forgotten events too.
    pub(super) fn size(&self) -> u64 {
        self.batches.iter().map(|batch| batch.json.len()).sum()
    }

    /// Takes a batch back from [`Closed::store`] or [`Closed::hold`].
    pub(super) fn put_back(&mut self, stored: Closed) {
        if let Some(batch) = self.batches.iter_mut().rfind(|it| it.first == stored.first) {
            (batch.json, batch.share) = (stored.json, stored.share);
        }
    }
}

impl Batch {
    fn close(&mut self) -> Closed {
        self.is_open = false;
        self.ends.shrink_to_fit();
        let (first, json) = (self.first, self.json.clone());
        Closed {
            first,
            json,
            share: None,
        }
    }

    fn start_of(&self, index: usize) -> u32 {
        index.checked_sub(1).map_or(0, |before| self.ends[before])
    }
}

impl Closed {
    pub(super) fn len(&self) -> u64 {
        self.json.len()
    }

    /// Straight to a file: it is kept long and seldom read, so the budget has better uses. If no disk
    /// takes it, it stays as it is while the budget has room. Blocks.
    pub(super) fn store(self) -> Option<Self> {
        let Ok(file) = Spool::create_file(|mut file| self.json.write_to(&mut file)) else {
            let share = Some(chunks::budget().try_take(self.len() as usize)?);
            return Some(Self { share, ..self });
        };
        let json = Rope::of(Arc::new(file), 0..self.len());
        Some(Self { json, ..self })
    }

    /// In memory, if it is of a usual size and the budget has room. Blocks.
    pub(super) fn hold(self) -> Option<Self> {
        (self.json.len() <= 2 * BATCH_SIZE).then_some(())?;
        let json = self.json.copy().ok().filter(|json| !json.blocks())?;
        Some(Self { json, ..self })
    }
}

impl Stretch {
    /// Reads several events from the disk in one go. If that fails, so will sending them.
    pub(super) async fn load(mut self) -> Self {
        if self.sizes.len() > 1
            && let Ok(json) = self.json.fetch(0..READ_AHEAD).await
        {
            self.json = json.into();
        }
        self
    }

    pub(super) fn is_empty(&self) -> bool {
        self.sizes.is_empty()
    }

    pub(super) fn pop(&mut self) -> Option<Json> {
        let size = self.sizes.pop_front()?.into();
        let event = self.json.slice(0..size);
        self.json = self.json.slice(size..u64::MAX);
        Some(Json::from_raw(event))
    }
}
