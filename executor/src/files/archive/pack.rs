//! A directory as a stream of chunks.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use towline_shared::ApiError;
use towline_shared::api::files::Pack;
use towline_shared::archive::{self, Compressor, ReportTo};
use towline_shared::budget::Budget;

use super::Thread;
use super::stored::Stored;
use crate::chunks::{self, Allowance, Room};
use crate::files::{AbsolutePath, OnPath};
use crate::memory::{self, Spool};

const CHUNK_SIZE: usize = 128 * 1024;

/// How long to search for unreadable files before packing starts.
const SEARCH_BUDGET: Duration = Duration::from_secs(2);

/// Its tables and its buffers.
const COMPRESSOR_SIZE: usize = 512 * 1024;

/// Apart from that of the chunks, so that stalled downloads do not cost an archive its compression.
static COMPRESSORS: LazyLock<Budget> = LazyLock::new(|| {
    let whole = memory::budget();
    whole.part(whole.size() / 6)
});

pub(crate) struct Archive {
    /// The directory's path, with the archive's extension.
    pub(crate) name: PathBuf,
    /// An error among them means that the archive is incomplete.
    pub(crate) chunks: BoxStream<'static, io::Result<Bytes>>,
}

struct Job {
    root: AbsolutePath,
    is_gzip: bool,
    may_be_partial: bool,
}

/// Waits for the caller to take what is written.
struct ToCaller {
    chunks: mpsc::Sender<io::Result<Bytes>>,
    filling: Option<(Room, Vec<u8>)>,
    allowance: Allowance,
    runtime: Handle,
}

struct ToSpool {
    spool: Spool,
    abandoned: CancellationToken,
}

pub(crate) async fn pack(request: Pack) -> Result<Archive, ApiError> {
    let job = Job {
        root: AbsolutePath::resolve(&request.path.0).await?,
        is_gzip: request.gzip,
        may_be_partial: request.partial,
    };
    let job = spawn_blocking(move || job.check().map(|()| job)).await??;
    let extension = if job.is_gzip { "tar.gz" } else { "tar" };
    let name = job.root.with_added_extension(extension);
    let chunks = match Thread::start() {
        Some(thread) => job.stream(thread),
        None => job.spool().await?,
    };
    Ok(Archive { name, chunks })
}

impl Job {
    fn check(&self) -> Result<(), ApiError> {
        self.root.metadata().on_existing("read", &self.root)?;
        self.root.read_dir().on("read", &self.root)?;
        match self.may_be_partial {
            true => Ok(()),
            false => refuse_unreadable(&self.root),
        }
    }

    fn stream(self, thread: Thread) -> BoxStream<'static, io::Result<Bytes>> {
        let (chunks, mut packed) = mpsc::channel(2);
        let mut out = ToCaller {
            chunks,
            filling: None,
            allowance: Allowance::new(),
            runtime: Handle::current(),
        };
        thread.run(move || {
            let written = self.write(&mut out);
            if let Err(error) | Ok(Some(error)) = out.flush().and(written) {
                let _ = out.chunks.blocking_send(Err(broken_off(error)));
            }
        });
        stream::poll_fn(move |cx| packed.poll_recv(cx)).boxed()
    }

    async fn spool(self) -> Result<BoxStream<'static, io::Result<Bytes>>, ApiError> {
        let mut out = ToSpool {
            spool: Spool::new(),
            abandoned: CancellationToken::new(),
        };
        let _guard = out.abandoned.clone().drop_guard();
        let packing = spawn_blocking(move || self.write(&mut out).map(|lack| (out.spool, lack)));
        let (spool, lack) = packing.await?.map_err(Spool::failure)?;
        let end = stream::iter(lack.map(broken_off).map(Err));
        Ok(chunks::of(spool.finish()).chain(end).boxed())
    }

    /// Returns what the archive lacks, unless that is allowed.
    fn write(&self, mut out: impl Write) -> io::Result<Option<io::Error>> {
        let room = Room::try_large(archive::READ_SIZE);
        let size = room.as_ref().map_or(chunks::SMALL, Room::size);
        let pack =
            |out: &mut dyn Write| archive::pack_within(size, &self.root, out, ReportTo::Reader);
        let report = if !self.is_gzip {
            pack(&mut out)?
        } else if let Some(_share) = COMPRESSORS.try_take(COMPRESSOR_SIZE) {
            let mut gzip = Compressor::new(out)?;
            pack(&mut gzip).and_then(|report| gzip.finish().map(|()| report))?
        } else {
            let mut gzip = Stored::new(out)?;
            pack(&mut gzip).and_then(|report| gzip.finish().map(|()| report))?
        };
        let lack = report.failure().filter(|_| !self.may_be_partial);
        Ok(lack.map(io::Error::other))
    }
}

/// Every client understands a refusal, but not all notice an archive that breaks off.
fn refuse_unreadable(root: &Path) -> Result<(), ApiError> {
    let Some((path, cause)) = archive::find_unreadable(root, SEARCH_BUDGET) else {
        return Ok(());
    };
    Err(cause).on("read", &path).map_err(|error| {
        let message = format!("{error}; with partial=true, the rest is packed");
        ApiError::new(error.reason(), message)
    })
}

fn broken_off(error: io::Error) -> io::Error {
    tracing::warn!(error = error.to_string(), "an archive broke off");
    error
}

fn caller_left() -> io::Error {
    io::Error::other("the caller has left")
}

impl Write for ToCaller {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (room, chunk) = self.filling.get_or_insert_with(|| {
            let room = self.runtime.block_on(self.allowance.room(CHUNK_SIZE));
            let chunk = Vec::with_capacity(room.size());
            (room, chunk)
        });
        let count = bytes.len().min(room.size() - chunk.len());
        chunk.extend_from_slice(&bytes[..count]);
        if chunk.len() == room.size() {
            self.flush()?;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        let Some((room, chunk)) = self.filling.take() else {
            return Ok(());
        };
        let sent = self.chunks.blocking_send(Ok(room.fill(chunk)));
        sent.map_err(|_| caller_left())
    }
}

impl Write for ToSpool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.abandoned.is_cancelled() {
            true => Err(caller_left()),
            false => self.spool.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
