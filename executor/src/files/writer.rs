//! Filling a staged file from async code, while the next bytes arrive.

use std::io::{self, IoSlice, Write};
use std::num::NonZeroU64;

use bytes::Bytes;
use rustix::fs::{Advice, fadvise};
use towline_shared::atomic::Staged;
use towline_shared::budget::Share;

use crate::chunks;
use crate::task::{Task, spawn_blocking};
use crate::users::User;

/// Chunks go to the disk in batches of about this size, to spread the cost of changing threads.
const BATCH_SIZE: usize = 512 * 1024;

/// A chunk keeps alive the whole buffer that it was read into, so tiny ones are not left to pile up.
const BATCH_CHUNKS: usize = 64;

/// The disk is set to work on each stretch of this size, so that the final sync has little left.
const WRITE_BACK: u64 = 4 * 1024 * 1024;

/// Write-back ends in the disk's own cache, which can hold most of a file. A sync empties that too.
const SYNC_EVERY: u64 = 16 * 1024 * 1024;

/// At most one batch is being written while the next one gathers. A chunk for which the budget has no
/// room is written before the next is taken.
pub(crate) struct Writer {
    /// `None` only once it has been given back, or lost to an error.
    file: Option<Holder>,
    /// Root would not be held to a quota, or kept from a disk's reserve.
    user: User,
    batch: Vec<Bytes>,
    batch_size: usize,
    share: Share,
    size: u64,
    written_back: u64,
    syncs: Option<Syncs>,
}

/// Syncs that run beside the writes, one at a time.
#[derive(Default)]
struct Syncs {
    /// The file's size when the latest began.
    size: u64,
    latest: Option<Task<io::Result<()>>>,
}

/// Who has the file.
enum Holder {
    Ours(Staged),
    Disk(Task<io::Result<Staged>>),
}

impl Writer {
    pub(crate) fn new(file: Staged, user: User) -> Self {
        Self {
            file: Some(Holder::Ours(file)),
            user,
            batch: Vec::new(),
            batch_size: 0,
            share: chunks::budget().nothing(),
            size: 0,
            written_back: 0,
            syncs: None,
        }
    }

    /// Syncs as it goes. Only for a file that is thrown away unless `finish` succeeds, since the
    /// kernel reports a lost write to one sync and not to the next.
    pub(crate) fn syncing(mut self) -> Self {
        self.syncs = Some(Syncs::default());
        self
    }

    /// For a file that already holds `size` bytes.
    pub(crate) fn after(file: Staged, user: User, size: u64) -> Self {
        let mut writer = Self::new(file, user);
        writer.size = size;
        writer
    }

    /// The file's size, once all that has been given to `write` is in it.
    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) async fn write(&mut self, chunk: Bytes) -> io::Result<()> {
        self.size += chunk.len() as u64;
        self.batch_size += chunk.len();
        self.batch.push(chunk);
        if !self.share.try_resize(self.batch_size) {
            self.hand_over().await?;
            self.file = Some(Holder::Ours(self.take_back().await?));
        } else if self.batch_size >= BATCH_SIZE || self.batch.len() >= BATCH_CHUNKS {
            self.hand_over().await?;
        }
        Ok(())
    }

    /// The file with everything written to it, but not yet synced.
    pub(crate) async fn finish(mut self) -> io::Result<Staged> {
        if self.batch_size > 0 {
            self.hand_over().await?;
        }
        if let Some(syncs) = &mut self.syncs {
            syncs.outcome().await?;
        }
        self.take_back().await
    }

    async fn hand_over(&mut self) -> io::Result<()> {
        let file = self.take_back().await?;
        if let Some(syncs) = &mut self.syncs {
            syncs.keep_up(&file, self.size).await?;
        }
        let batch = std::mem::take(&mut self.batch);
        let share = std::mem::replace(&mut self.share, chunks::budget().nothing());
        self.batch_size = 0;
        let (start, end) = (self.written_back, self.size);
        let due = NonZeroU64::new(end - start).filter(|length| length.get() >= WRITE_BACK);
        self.written_back += due.map_or(0, NonZeroU64::get);
        self.file = Some(Holder::Disk(self.user.spawn_blocking(move || {
            write_all(&file, &batch)?;
            drop((batch, share));
            if due.is_some() {
                // On pages that are not yet written, all that this does is to start writing them.
                let _ = fadvise(file.file(), start, due, Advice::DontNeed);
            }
            Ok(file)
        })));
        Ok(())
    }

    async fn take_back(&mut self) -> io::Result<Staged> {
        match self.file.take() {
            Some(Holder::Ours(file)) => Ok(file),
            Some(Holder::Disk(writing)) => writing.await?,
            None => Err(io::Error::other("an earlier write failed")),
        }
    }
}

impl Syncs {
    async fn keep_up(&mut self, staged: &Staged, size: u64) -> io::Result<()> {
        if size - self.size >= SYNC_EVERY && self.latest.as_ref().is_none_or(Task::is_finished) {
            self.outcome().await?;
            let file = staged.file().try_clone()?;
            self.latest = Some(spawn_blocking(move || file.sync_data()));
            self.size = size;
        }
        Ok(())
    }

    async fn outcome(&mut self) -> io::Result<()> {
        match self.latest.take() {
            Some(sync) => sync.await?,
            None => Ok(()),
        }
    }
}

impl Drop for Writer {
    /// Freeing a large file's blocks takes a while, so that too is kept off the tunnel's thread.
    fn drop(&mut self) {
        if let Some(file) = self.file.take()
            && tokio::runtime::Handle::try_current().is_ok()
        {
            self.user.spawn_blocking(move || drop(file));
        }
    }
}

fn write_all(staged: &Staged, batch: &[Bytes]) -> io::Result<()> {
    let chunks = batch.iter().filter(|chunk| !chunk.is_empty());
    let mut slices: Vec<_> = chunks.map(|chunk| IoSlice::new(chunk)).collect();
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        match staged.file().write_vectored(rest)? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut rest, written),
        }
    }
    Ok(())
}
