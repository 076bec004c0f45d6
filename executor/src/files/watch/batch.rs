//! The changes that a caller has yet to take. There are few, unless a whole tree has arrived at once.

use std::ffi::OsStr;
use std::io::{BufReader, Cursor, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use futures_util::{Stream, stream};
use tokio::io::AsyncBufReadExt;
use tokio_util::io::StreamReader;

use super::change::{Change, Kind};
use crate::chunks;
use crate::memory::Spool;

/// With the longest path on top, this is still less than a spool holds without the budget or a disk.
const FULL: usize = 8 * 1024;

/// A record is its kind's place here counted from 1, its path, and a NUL.
const KINDS: [Kind; 6] = [
    Kind::Created,
    Kind::Written,
    Kind::Touched,
    Kind::Removed,
    Kind::MovedAway,
    Kind::Overflow,
];

pub(super) struct Batch {
    earlier: Spool,
    /// It follows the spool, so that there is always room to tell of an overflow.
    latest: Vec<u8>,
    size: usize,
}

impl Batch {
    pub(super) fn new() -> Self {
        Self {
            earlier: Spool::within(chunks::budget()),
            latest: Vec::new(),
            size: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.size == 0
    }

    pub(super) fn is_full(&self) -> bool {
        self.size >= FULL
    }

    /// Passes over a repetition. Returns `false` if there was no room to keep the change before
    /// this one. Blocks.
    pub(super) fn push(&mut self, kind: Kind, path: &Path) -> bool {
        let place = KINDS.iter().take_while(|&&other| other != kind).count();
        let record = [&[place as u8 + 1], path.as_os_str().as_bytes(), &[0]].concat();
        if record == self.latest {
            return true;
        }
        self.size += record.len();
        let before = std::mem::replace(&mut self.latest, record);
        self.earlier.write_all(&before).is_ok()
    }

    /// If its file cannot be read back, the rest is an overflow of `root`.
    pub(super) fn changes(self, root: &Path) -> impl Stream<Item = Change> + Send + use<> {
        let earlier = StreamReader::new(Box::pin(self.earlier.finish().chunks()));
        let records = tokio::io::AsyncReadExt::chain(earlier, Cursor::new(self.latest));
        stream::unfold(Some((records.split(0), lost(root))), async |rest| {
            let (mut records, lost) = rest?;
            let Ok(record) = records.next_segment().await.transpose()? else {
                return Some((lost, None));
            };
            Some((parse(&record), Some((records, lost))))
        })
    }

    /// The same for a thread that may block.
    pub(super) fn hand_over(self, root: &Path, take: &mut dyn FnMut(Change)) {
        let records = std::io::Read::chain(self.earlier.finish(), Cursor::new(self.latest));
        for record in std::io::BufRead::split(BufReader::new(records), 0) {
            match record {
                Ok(record) => take(parse(&record)),
                Err(_) => return take(lost(root)),
            }
        }
    }
}

fn parse(record: &[u8]) -> Change {
    Change {
        kind: KINDS[usize::from(record[0]) - 1],
        path: OsStr::from_bytes(&record[1..]).into(),
    }
}

fn lost(root: &Path) -> Change {
    Change {
        kind: Kind::Overflow,
        path: root.to_owned(),
    }
}
