//! `GET` and `PUT /files/archive`.
//!
//! Each archive gets a thread of its own. It waits on the network as much as on the disk, so slow
//! callers would otherwise use up the threads that all other file work shares.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::{TryStreamExt, stream};
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;
use tokio_util::io::{StreamReader, SyncIoBridge};
use towline_shared::archive::{self, Error, Report, ReportTo, Rules};
use towline_shared::body::flushing_before_error;
use towline_shared::{ApiError, Query, Reason};

use super::download::attachment;
use super::path::AbsolutePath;
use super::{OnPath, Settings};

const CHUNK_SIZE: usize = 128 * 1024;

/// How long the answer's head waits for a search for what cannot be read.
const SEARCH_BUDGET: Duration = Duration::from_secs(2);

pub(super) async fn pack(query: Query) -> Result<Response, ApiError> {
    let (path, is_gzip) = (AbsolutePath::from_query(&query)?, query.flag("gzip")?);
    let (root, may_be_partial) = (path.clone(), query.flag("partial")?);
    spawn_blocking(move || {
        root.metadata().on_existing("read", &root)?;
        root.read_dir().on("read", &root)?;
        match may_be_partial {
            true => Ok(()),
            false => refuse_unreadable(&root),
        }
    })
    .await??;
    let (content_type, extension) = if is_gzip {
        ("application/gzip", "tar.gz")
    } else {
        ("application/x-tar", "tar")
    };
    let disposition = attachment(&path.with_added_extension(extension));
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
    let body = Body::from_stream(stream::poll_fn(move |cx| packed.poll_recv(cx)));
    Ok((
        [
            (CONTENT_TYPE, content_type),
            (CONTENT_DISPOSITION, &disposition),
        ],
        flushing_before_error(body),
    )
        .into_response())
}

pub(super) async fn unpack(
    State(settings): State<Arc<Settings>>,
    query: Query,
    body: Body,
) -> Result<Json<Value>, ApiError> {
    let path = AbsolutePath::from_query(&query)?;
    let rules = Rules {
        max_size: settings.max_archive_size,
        keeps_special_bits: true,
    };
    let input = SyncIoBridge::new(StreamReader::new(
        body.into_data_stream().map_err(io::Error::other),
    ));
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
    Ok(Json(
        json!({"code": 200, "success": true, "path": &*path, "files": unpacked.files, "size": unpacked.size}),
    ))
}

/// Only before the answer's head can a failure be a status, which every client understands.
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
