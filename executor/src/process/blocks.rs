//! Where a process's output is kept: in blocks that are in memory while the budget has room, and
//! otherwise in a file without a name.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, LazyLock};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use towline_shared::budget::{Budget, Share};

use crate::memory::{self, Spool};
use crate::task::spawn_blocking;

const SIZE: usize = 32 * 1024;

/// A block is a row of records. Each has its stream in one byte, and its length in two.
const HEADER_SIZE: usize = 3;

/// Kept output stays long after anyone wants it, so it gets only a part of the budget.
static BUDGET: LazyLock<Budget> = LazyLock::new(|| {
    let whole = memory::budget();
    whole.part(whole.size() / 4)
});

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

/// The block that is being filled.
#[derive(Default)]
pub(super) struct OpenBlock {
    pub(super) numbers: Range<u64>,
    records: Vec<u8>,
    /// Where the latest record starts.
    latest: usize,
}

/// Clones share the bytes.
#[derive(Clone)]
pub(super) struct Block {
    pub(super) numbers: Range<u64>,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Memory {
        records: Bytes,
        _share: Option<Arc<Share>>,
    },
    Disk(Arc<Slot>),
}

/// A block's output, each piece with the number of its first byte.
#[derive(Default)]
pub(super) struct Pieces {
    records: Bytes,
    number: u64,
    wanted: Range<u64>,
}

/// One process's file, whose slots are used again as its blocks are dropped.
#[derive(Default)]
pub(super) struct Shelf {
    file: Option<Arc<File>>,
    size: u64,
    vacant: Arc<Mutex<Vec<u64>>>,
}

struct Slot {
    file: Arc<File>,
    offset: u64,
    length: usize,
    vacant: Arc<Mutex<Vec<u64>>>,
}

impl OpenBlock {
    /// Takes what fits from the front of `bytes`. Returns the block if that has filled it.
    pub(super) fn push(&mut self, stream: Stream, bytes: &mut &[u8]) -> Option<Block> {
        if self.records.get(self.latest) != Some(&(stream as u8)) {
            self.latest = self.records.len();
            self.records.extend([stream as u8, 0, 0]);
        }
        let count = bytes.len().min(SIZE - self.records.len());
        let capacity = (self.records.len() + count).next_power_of_two();
        self.records.reserve_exact(capacity - self.records.len());
        self.records.extend_from_slice(&bytes[..count]);
        bytes.advance(count);
        self.numbers.end += count as u64;
        let length = (self.records.len() - self.latest - HEADER_SIZE) as u16;
        self.records[self.latest + 1..][..2].copy_from_slice(&length.to_be_bytes());
        if self.records.len() + HEADER_SIZE < SIZE {
            return None;
        }
        let next = Self {
            numbers: self.numbers.end..self.numbers.end,
            ..Self::default()
        };
        let full = std::mem::replace(self, next);
        Some(Block::new(full.numbers, full.records.into()))
    }

    pub(super) fn copy(&self) -> Block {
        Block::new(self.numbers.clone(), self.records.clone().into())
    }
}

impl Block {
    fn new(numbers: Range<u64>, records: Bytes) -> Self {
        let _share = None;
        let place = Place::Memory { records, _share };
        Self { numbers, place }
    }

    /// Those of its bytes whose numbers are `wanted`.
    pub(super) async fn pieces(self, wanted: Range<u64>) -> io::Result<Pieces> {
        let records = match self.place {
            Place::Memory { records, .. } => records,
            Place::Disk(slot) => spawn_blocking(move || slot.read()).await??,
        };
        Ok(Pieces {
            records,
            number: self.numbers.start,
            wanted,
        })
    }
}

impl Iterator for Pieces {
    type Item = (u64, Stream, Bytes);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let stream = [Stream::Stdout, Stream::Stderr][self.records.try_get_u8().ok()? as usize];
            let length = self.records.get_u16();
            let (bytes, first) = (self.records.split_to(length.into()), self.number);
            self.number += u64::from(length);
            let start = first.max(self.wanted.start);
            let end = self.number.min(self.wanted.end);
            if start < end {
                let bytes = bytes.slice((start - first) as usize..(end - first) as usize);
                return Some((start, stream, bytes));
            }
        }
    }
}

impl Shelf {
    /// The same block, drawn from the budget or on the disk.
    pub(super) async fn place(&mut self, mut block: Block) -> io::Result<Block> {
        if let Place::Memory { records, .. } = block.place {
            block.place = match BUDGET.try_take(SIZE).map(Arc::new) {
                None => Place::Disk(Arc::new(self.write(records).await?)),
                _share => Place::Memory { records, _share },
            };
        }
        Ok(block)
    }

    async fn write(&mut self, records: Bytes) -> io::Result<Slot> {
        let file = match self.file.clone() {
            Some(file) => file,
            None => {
                // Only to find a disk with room. The first slot is then written like any other.
                let create = || Spool::create_file(|file| file.write_all_at(&[0; SIZE], 0));
                Arc::new(spawn_blocking(create).await??)
            }
        };
        self.file = Some(file.clone());
        let offset = self.vacant.lock().pop().unwrap_or(self.size);
        self.size = self.size.max(offset + SIZE as u64);
        let slot = Slot {
            file,
            offset,
            length: records.len(),
            vacant: self.vacant.clone(),
        };
        spawn_blocking(move || slot.file.write_all_at(&records, offset).map(|()| slot)).await?
    }
}

impl Slot {
    fn read(&self) -> io::Result<Bytes> {
        let mut records = vec![0; self.length];
        self.file.read_exact_at(&mut records, self.offset)?;
        Ok(records.into())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.vacant.lock().push(self.offset);
    }
}
