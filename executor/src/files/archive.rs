//! Packing a directory as a tar, and unpacking one into it.
//!
//! Each archive gets a thread of its own. It waits on the network as much as on the disk, so slow
//! callers would otherwise use up the threads that all other file work shares.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;
use tokio_util::io::{StreamReader, SyncIoBridge};
use towline_shared::api::files::{Pack, Unpack, Unpacked};
use towline_shared::archive::{self, Error, Report, ReportTo, Rules};
use towline_shared::{ApiError, Reason};

use super::os_error::OnPath;
use super::path::AbsolutePath;
use super::settings::Settings;

const CHUNK_SIZE: usize = 128 * 1024;

/// How long to search for unreadable files before packing starts.
const SEARCH_BUDGET: Duration = Duration::from_secs(2);

pub(crate) struct Archive {
    /// The directory's path, with the archive's extension.
    pub(crate) name: PathBuf,
    /// An error among them means that the archive is incomplete.
    pub(crate) chunks: BoxStream<'static, io::Result<Bytes>>,
}

pub(crate) async fn pack(request: Pack) -> Result<Archive, ApiError> {
    let (path, is_gzip) = (AbsolutePath::resolve(&request.path.0).await?, request.gzip);
    let (root, may_be_partial) = (path.clone(), request.partial);
    spawn_blocking(move || {
        root.metadata().on_existing("read", &root)?;
        root.read_dir().on("read", &root)?;
        match may_be_partial {
            true => Ok(()),
            false => refuse_unreadable(&root),
        }
    })
    .await??;
    let name = path.with_added_extension(if is_gzip { "tar.gz" } else { "tar" });
    let (chunks, mut packed) = mpsc::channel(2);
    start_thread(move || {
        let out = BufWriter::with_capacity(CHUNK_SIZE, Chunks(&chunks));
        let error = match write(&path, is_gzip, out).map(|report| report.failure()) {
            Ok(Some(failure)) if !may_be_partial => io::Error::other(failure),
            Ok(_) => return,
            Err(error) => error,
        };
        tracing::warn!(error = error.to_string(), "an archive broke off");
        let _ = chunks.blocking_send(Err(error));
    })?;
    let chunks = stream::poll_fn(move |cx| packed.poll_recv(cx)).boxed();
    Ok(Archive { name, chunks })
}

pub(crate) async fn unpack(
    settings: &Settings,
    request: Unpack,
    chunks: impl Stream<Item = io::Result<Bytes>> + Send + Unpin + 'static,
) -> Result<Unpacked, ApiError> {
    let path = AbsolutePath::resolve(&request.path.0).await?;
    let rules = Rules {
        max_size: settings.max_archive_size,
        keeps_special_bits: true,
    };
    let input = SyncIoBridge::new(StreamReader::new(chunks));
    let (done, outcome) = oneshot::channel();
    let target = path.clone();
    start_thread(move || drop(done.send(archive::unpack(input, &target, rules))))?;
    let unpacked = outcome
        .await
        .map_err(ApiError::internal)?
        .or_else(|error| match error {
            Error::Refused(..) => Err(ApiError::new(Reason::UnsafeEntry, error.to_string())),
            Error::Invalid(_) | Error::Incomplete(_) => {
                Err(ApiError::new(Reason::InvalidArchive, error.to_string()))
            }
            Error::TooLarge(_) => Err(ApiError::too_large(error.to_string())),
            Error::Disk(path, cause) => Err(cause).on("write", &path),
        })?;
    Ok(Unpacked {
        success: true,
        path: path.to_string_lossy().into_owned(),
        files: unpacked.files,
        size: unpacked.size,
    })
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

fn write(root: &Path, is_gzip: bool, out: impl Write) -> io::Result<Report> {
    if !is_gzip {
        return archive::pack(root, out, ReportTo::Reader);
    }
    let mut gzip = GzEncoder::new(out, Compression::fast());
    let report = archive::pack(root, &mut gzip, ReportTo::Reader)?;
    gzip.finish()?.flush()?;
    Ok(report)
}

fn start_thread(work: impl FnOnce() + Send + 'static) -> Result<(), ApiError> {
    std::thread::Builder::new()
        .name("archive".into())
        .spawn(work)
        .map(drop)
        .map_err(ApiError::internal)
}

struct Chunks<'a>(&'a mpsc::Sender<io::Result<Bytes>>);

impl Write for Chunks<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes)));
        sent.map(|()| bytes.len())
            .map_err(|_| io::Error::other("the caller has left"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
