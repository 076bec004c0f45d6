//! Bytes that stay in memory while they are few and the budget has room, and otherwise go to a file
//! without a name.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::Stream;
use futures_util::stream::try_unfold;
use tokio::task::spawn_blocking;
use towline_shared::budget::Share;

use super::{Memory, budget};
use crate::files::own_folder;

/// What a spool may hold without drawing on the budget.
const FREE_SIZE: usize = 16 * 1024;

/// One that grows past this goes to its file even if the budget has room.
const MAX_IN_MEMORY: usize = 1024 * 1024;

/// What a reader is given at once.
const CHUNK_SIZE: usize = 64 * 1024;

/// Being written. Async code calls [`Spool::push`], and blocking code uses it as a [`Write`].
pub(crate) struct Spool {
    file: Option<Arc<File>>,
    in_file: u64,
    /// What follows the file's bytes.
    tail: Vec<u8>,
    share: Share,
}

/// What a [`Spool`] was given, or a range of that. Clones share the bytes.
#[derive(Clone)]
pub(crate) struct Spooled {
    spool: Arc<Spool>,
    range: Range<u64>,
}

impl Spool {
    pub(crate) fn new() -> Self {
        Self {
            file: None,
            in_file: 0,
            tail: Vec::new(),
            share: budget().nothing(),
        }
    }

    pub(crate) fn len(&self) -> u64 {
        self.in_file + self.tail.len() as u64
    }

    /// After an error, or if it is cancelled, the spool must not be used.
    pub(crate) async fn push(&mut self, bytes: Bytes) -> io::Result<()> {
        if self.try_hold(&bytes) {
            return Ok(());
        }
        let mut spool = std::mem::replace(self, Self::new());
        *self = spawn_blocking(move || spool.spill(&bytes).map(|()| spool)).await??;
        Ok(())
    }

    pub(crate) fn finish(self) -> Spooled {
        Spooled {
            range: 0..self.len(),
            spool: Arc::new(self),
        }
    }

    fn try_hold(&mut self, bytes: &[u8]) -> bool {
        let needed = self.tail.len() + bytes.len();
        if needed > self.tail.capacity() {
            let capacity = needed.next_power_of_two();
            let drawn = capacity.saturating_sub(FREE_SIZE);
            if capacity > MAX_IN_MEMORY || !self.share.try_resize(drawn) {
                return false;
            }
            self.tail.reserve_exact(capacity - self.tail.len());
        }
        self.tail.extend_from_slice(bytes);
        true
    }

    /// Moves the tail to the file, and `bytes` after it. It blocks.
    fn spill(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(Arc::new(create_file()?)),
        };
        for part in [&self.tail, bytes] {
            file.write_all_at(part, self.in_file)?;
            self.in_file += part.len() as u64;
        }
        self.tail = Vec::new();
        self.share.try_resize(0);
        Ok(())
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.try_hold(bytes) {
            self.spill(bytes)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Spooled {
    pub(crate) fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// As much of `range` as it has.
    pub(crate) fn slice(&self, range: Range<u64>) -> Self {
        let at = |offset: u64| self.range.start + offset.min(self.len());
        Self {
            spool: self.spool.clone(),
            range: at(range.start)..at(range.end.max(range.start)),
        }
    }

    /// Whether reading it would block.
    pub(crate) fn is_on_disk(&self) -> bool {
        self.range.start < self.spool.in_file
    }

    /// For async code. Blocking code uses it as a [`Read`], which consumes it.
    pub(crate) fn chunks(self) -> impl Stream<Item = io::Result<Bytes>> + Send + 'static {
        try_unfold(self, async |rest| {
            let mut first = rest.slice(0..CHUNK_SIZE as u64);
            let (size, is_on_disk) = (first.len(), first.is_on_disk());
            let mut read = move || {
                let mut chunk = vec![0; size as usize];
                first.read_exact(&mut chunk).map(|()| Bytes::from(chunk))
            };
            let chunk = match (size, is_on_disk) {
                (0, _) => return Ok(None),
                (_, true) => spawn_blocking(read).await??,
                (_, false) => read()?,
            };
            Ok(Some((chunk, rest.slice(size..u64::MAX))))
        })
    }
}

impl Read for Spooled {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (spool, Range { start, end }) = (&self.spool, self.range.clone());
        let count = match &spool.file {
            Some(file) if start < spool.in_file => {
                let count = (end.min(spool.in_file) - start).min(buffer.len() as u64);
                file.read_at(&mut buffer[..count as usize], start)?
            }
            _ => {
                let in_tail = |offset: u64| (offset - spool.in_file) as usize;
                (&spool.tail[in_tail(start)..in_tail(end)]).read(buffer)?
            }
        };
        self.range.start += count as u64;
        Ok(count)
    }
}

/// In the data directory, since a temporary one is often memory itself.
fn create_file() -> io::Result<File> {
    let folder = &Memory::get().spill_folder;
    let beside_data = own_folder::create(folder).and_then(|()| tempfile::tempfile_in(folder));
    beside_data.or_else(|cause| {
        tempfile::tempfile().map_err(|_| {
            let message = format!("cannot spill to {}: {cause}", folder.display());
            io::Error::new(cause.kind(), message)
        })
    })
}
