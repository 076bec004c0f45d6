//! The changes that a caller has yet to take. There are few, unless a whole tree has arrived at once.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use futures_util::{Stream, stream};
use tokio::io::AsyncBufReadExt;
use tokio_util::io::StreamReader;
use towline_shared::api::files::{ChangeType, WatchEvent};

use crate::chunks;
use crate::memory::Spool;

/// With the longest path on top, this is still less than a spool holds without the budget or a disk.
const FULL: usize = 8 * 1024;

/// A record is its kind's place here counted from 1, its path, and a NUL.
const KINDS: [ChangeType; 4] = [
    ChangeType::Created,
    ChangeType::Modified,
    ChangeType::Removed,
    ChangeType::Overflow,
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
    pub(super) fn push(&mut self, kind: ChangeType, path: &Path) -> bool {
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
    pub(super) fn events(self, root: &Path) -> impl Stream<Item = WatchEvent> + Send + use<> {
        let earlier = StreamReader::new(Box::pin(self.earlier.finish().chunks()));
        let records = tokio::io::AsyncReadExt::chain(earlier, std::io::Cursor::new(self.latest));
        let lost = event(ChangeType::Overflow, root.as_os_str().as_bytes());
        stream::unfold(Some((records.split(0), lost)), async |rest| {
            let (mut records, lost) = rest?;
            let Ok(record) = records.next_segment().await.transpose()? else {
                return Some((lost, None));
            };
            let change = event(KINDS[usize::from(record[0]) - 1], &record[1..]);
            Some((change, Some((records, lost))))
        })
    }
}

fn event(kind: ChangeType, path: &[u8]) -> WatchEvent {
    WatchEvent {
        r#type: kind,
        path: String::from_utf8_lossy(path).into_owned(),
    }
}
