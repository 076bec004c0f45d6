//! Bytes that stay in memory while they are few and the budget has room, and otherwise go to a file
//! without a name. On a disk that is full or read-only they stay in memory for as long as the budget
//! allows, and only then is that an error.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::Stream;
use futures_util::stream::try_unfold;
use tokio::runtime::Handle;
use towline_shared::budget::{Budget, Share};
use towline_shared::{ApiError, Reason};

use super::{Memory, budget};
use crate::task::spawn_blocking;
use crate::users::User;

/// What a spool may hold without drawing on the budget.
const FREE_SIZE: usize = 16 * 1024;

/// One that grows past this goes to its file even if the budget has room.
const MAX_IN_MEMORY: usize = 1024 * 1024;

/// What a reader is given at once.
const CHUNK_SIZE: usize = 32 * 1024;

/// Being written. Async code calls [`Spool::push`], and blocking code uses it as a [`Write`].
pub(crate) struct Spool {
    file: Option<File>,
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
        Self::within(budget())
    }

    /// One that draws on only a part of the budget.
    pub(crate) fn within(budget: &Budget) -> Self {
        Self {
            file: None,
            in_file: 0,
            tail: Vec::new(),
            share: budget.nothing(),
        }
    }

    pub(crate) fn len(&self) -> u64 {
        self.in_file + self.tail.len() as u64
    }

    /// After an error, or if it is cancelled, the spool must not be used.
    pub(crate) async fn push(&mut self, bytes: Bytes) -> io::Result<()> {
        if self.try_hold(&bytes, MAX_IN_MEMORY) {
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

    /// The answer to a request whose bytes could not be kept.
    pub(crate) fn failure(cause: io::Error) -> ApiError {
        let reason = match cause.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Reason::NoSpace,
            ErrorKind::ReadOnlyFilesystem => Reason::ReadOnly,
            _ => Reason::IoError,
        };
        ApiError::new(reason, cause.to_string())
    }

    /// A file without a name, which has taken its `first_write`. It is beside the executor's data if
    /// it can be, since a temporary directory is often memory itself. It makes no folder, which a
    /// caller who only reads would find in the workspace. It blocks.
    pub(crate) fn create_file(first_write: impl Fn(&File) -> io::Result<()>) -> io::Result<File> {
        let folder = &Memory::get().spill_folder;
        let begin = |file: File| {
            // A thread that works for a user can find it in `/proc/self/fd`.
            let _ = file.set_permissions(Permissions::from_mode(0o600));
            first_write(&file).map(|()| file)
        };
        User::own().run(|| {
            let nearest = folder.ancestors().find(|folder| folder.is_dir());
            tempfile::tempfile_in(nearest.unwrap_or(folder))
                .and_then(begin)
                .or_else(|cause| tempfile::tempfile().and_then(begin).map_err(|_| cause))
        })
    }

    /// It grows no further than `most`, but uses what it already has.
    fn try_hold(&mut self, bytes: &[u8], most: usize) -> bool {
        let needed = self.tail.len() + bytes.len();
        if needed > self.tail.capacity() {
            let doubled = needed.next_power_of_two();
            let capacity = doubled.min(needed.next_multiple_of(MAX_IN_MEMORY));
            let drawn = capacity.saturating_sub(FREE_SIZE);
            if capacity > most || !self.share.try_resize(drawn) {
                return false;
            }
            self.tail.reserve_exact(capacity - self.tail.len());
        }
        self.tail.extend_from_slice(bytes);
        true
    }

    /// Moves the tail to the file, and `bytes` after it. It blocks.
    fn spill(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self.write_out(bytes) {
            Ok(()) => Ok(()),
            Err(_) if self.try_hold(bytes, usize::MAX) => Ok(()),
            Err(cause) => {
                let folder = Memory::get().spill_folder.display();
                let message = format!(
                    "the memory budget is spent, and the disk of {folder} takes no more: {cause}"
                );
                Err(io::Error::new(cause.kind(), message))
            }
        }
    }

    fn write_out(&mut self, bytes: &[u8]) -> io::Result<()> {
        let middle = self.len();
        let write = |file: &File| {
            let written = file
                .write_all_at(&self.tail, self.in_file)
                .and_then(|()| file.write_all_at(bytes, middle));
            // A write that failed must not keep the last of the disk.
            written.inspect_err(|_| drop(file.set_len(self.in_file)))
        };
        match &self.file {
            Some(file) => write(file)?,
            None => self.file = Some(Self::create_file(write)?),
        }
        self.in_file = middle + bytes.len() as u64;
        self.tail = Vec::new();
        self.share.try_resize(0);
        Ok(())
    }
}

impl Drop for Spool {
    /// Freeing a large file's blocks takes a while, so that is kept off the tunnel's thread.
    fn drop(&mut self) {
        if self.in_file > MAX_IN_MEMORY as u64 && Handle::try_current().is_ok() {
            let file = self.file.take();
            spawn_blocking(move || drop(file));
        }
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.try_hold(bytes, MAX_IN_MEMORY) {
            self.spill(bytes)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Spooled {
    /// For a request's bytes that are all at hand, and are to be kept.
    pub(crate) async fn of(bytes: Bytes) -> Result<Self, ApiError> {
        let mut spool = Spool::new();
        spool.push(bytes).await.map_err(Spool::failure)?;
        Ok(spool.finish())
    }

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
        self.chunks_of(CHUNK_SIZE)
    }

    pub(crate) fn chunks_of(
        self,
        most: usize,
    ) -> impl Stream<Item = io::Result<Bytes>> + Send + 'static {
        try_unfold(self, move |rest| async move {
            let mut first = rest.slice(0..most as u64);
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

#[cfg(test)]
mod tests {
    use futures_util::TryStreamExt;

    use super::*;

    fn spool_in(budget: &Budget, file: Option<File>) -> Spool {
        let mut spool = Spool::within(budget);
        spool.file = file;
        spool
    }

    fn content(size: usize) -> Bytes {
        (0..size).map(|n| (n % 251) as u8).collect()
    }

    async fn fill(spool: &mut Spool, content: &Bytes) -> io::Result<()> {
        for chunk in content.chunks(7001) {
            spool.push(content.slice_ref(chunk)).await?;
        }
        Ok(())
    }

    async fn assert_holds(spooled: Spooled, expected: &[u8]) {
        let mut read = Vec::new();
        spooled.clone().read_to_end(&mut read).unwrap();
        let chunks: Vec<_> = spooled.chunks().try_collect().await.unwrap();
        assert!(read == expected && chunks.concat() == expected);
    }

    #[tokio::test]
    async fn it_goes_to_disk_when_it_is_large_or_the_budget_is_spent() {
        let cases = [
            (0, FREE_SIZE, false),
            (0, 100_000, true),
            (1 << 30, MAX_IN_MEMORY, false),
            (1 << 30, MAX_IN_MEMORY + 20_000, true),
        ];
        for (room, size, is_on_disk) in cases {
            let (budget, content) = (Budget::new(room), content(size));
            let mut spool = spool_in(&budget, None);
            fill(&mut spool, &content).await.unwrap();
            let spooled = spool.finish();
            assert_eq!(spooled.is_on_disk(), is_on_disk, "{room} {size}");
            for (start, end) in [(0, size), (1, size - 1), (size - 9, size), (size, size)] {
                let part = spooled.slice(start as u64..end as u64);
                assert_holds(part, &content[start..end]).await;
            }
            assert_holds(spooled.slice(9..u64::MAX).slice(1..3), &content[10..12]).await;
            drop(spooled);
            assert_eq!(budget.free(), room);
        }
    }

    #[tokio::test]
    async fn on_a_full_disk_it_stays_in_memory_until_the_budget_is_spent() {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let (budget, content) = (Budget::new(3 * MAX_IN_MEMORY), content(2_500_000));
        let mut spool = spool_in(&budget, Some(full.try_clone().unwrap()));
        fill(&mut spool, &content).await.unwrap();
        let spooled = spool.finish();

        let error = fill(&mut spool_in(&budget, Some(full)), &content).await;
        let error = Spool::failure(error.unwrap_err());
        assert_eq!(error.reason(), Reason::NoSpace);
        assert!(error.message().contains("memory budget"), "{error}");
        assert_holds(spooled, &content).await;
    }
}
