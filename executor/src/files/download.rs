//! `GET` and `HEAD /files/download`.

use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use axum::body::Body;
use axum::response::Response;
use headers::{ETag, HeaderMapExt, IfNoneMatch};
use http::header::{
    ACCEPT_RANGES, CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG,
    IF_RANGE, LAST_MODIFIED, RANGE,
};
use http::response::Builder;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;
use percent_encoding::utf8_percent_encode;
use rustix::fs::OFlags;
use rustix::io::Errno;
use tokio::task::spawn_blocking;
use towline_shared::text::ESCAPED;
use towline_shared::{ApiError, Query, Reason};

use super::cached;
use super::item::{etag, timestamp};
use super::os_error::{OnPath, special_file};
use super::path::AbsolutePath;
use super::range::{self, Selection};
use super::reader::Cursor;

const READ: OFlags = OFlags::RDONLY
    .union(OFlags::NONBLOCK)
    .union(OFlags::NOCTTY)
    .union(OFlags::CLOEXEC);

pub(super) async fn download(
    method: Method,
    query: Query,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let path = AbsolutePath::from_query(&query)?;
    // A file with no blocks may not be of the size that it claims.
    let found = cached::open(&path, READ).filter(|(_, metadata, _)| metadata.blocks() > 0);
    if let Some((file, metadata, medium)) = found {
        let (head, range) = describe(&path, &metadata, &method, &headers)?;
        let start = |range| {
            Cursor::new(file, Some(medium), Some(range))
                .start_cached()
                .map(Body::new)
        };
        if let Some(body) = range.map_or(Some(Body::empty()), start) {
            return head.body(body).map_err(ApiError::internal);
        }
    }
    // Opening, describing and the first read share one trip to the disk's threads.
    spawn_blocking(move || respond(&path, &method, &headers)).await?
}

fn respond(path: &Path, method: &Method, request: &HeaderMap) -> Result<Response, ApiError> {
    let (file, metadata) = open(path)?;
    let (head, cursor) = if has_true_size(&file, &metadata).on("read", path)? {
        let (head, range) = describe(path, &metadata, method, request)?;
        let medium = cached::learn(&file, &metadata);
        (
            head,
            range.map(|range| Cursor::new(file, medium, Some(range))),
        )
    } else {
        (
            as_attachment(path).header(ACCEPT_RANGES, "none"),
            Some(Cursor::new(file, None, None)),
        )
    };
    let reader = cursor.map(Cursor::start).transpose().on("read", path)?;
    head.body(reader.map_or_else(Body::empty, Body::new))
        .map_err(ApiError::internal)
}

/// The head of the answer, and the bytes that follow it if any do.
fn describe(
    path: &Path,
    metadata: &Metadata,
    method: &Method,
    request: &HeaderMap,
) -> Result<(Builder, Option<Range<u64>>), ApiError> {
    let size = metadata.len();
    let version = Version::of(metadata)?;
    let response = as_attachment(path)
        .header(ACCEPT_RANGES, HeaderValue::from_static("bytes"))
        .header(ETAG, &version.etag)
        .header(LAST_MODIFIED, &version.last_modified);
    if version.is_cached(request) {
        return Ok((response.status(StatusCode::NOT_MODIFIED), None));
    }
    let asked = request.get(RANGE).and_then(|range| range.to_str().ok());
    let asked = asked.filter(|_| method == Method::GET && version.allows_range(request));
    let (response, range) = match asked.map_or(Selection::Whole, |text| range::select(text, size)) {
        Selection::Whole => (response, 0..size),
        Selection::Part(range) => {
            let content_range = format!("bytes {}-{}/{size}", range.start, range.end - 1);
            let response = response.status(StatusCode::PARTIAL_CONTENT);
            (response.header(CONTENT_RANGE, content_range), range)
        }
        Selection::Unsatisfiable => return Err(unsatisfiable(size)),
    };
    let response = response.header(CONTENT_LENGTH, range.end - range.start);
    Ok((response, Some(range).filter(|_| method != Method::HEAD)))
}

/// Opens a regular file. Anything else is refused unopened, since opening a FIFO or a device has
/// effects, and checked for again in case it was swapped in meanwhile.
fn open(path: &Path) -> Result<(File, Metadata), ApiError> {
    let regular = |metadata: io::Result<Metadata>| match metadata.on_existing("read", path)? {
        found if found.is_file() => Ok(found),
        found if found.is_dir() => Err(Errno::ISDIR).on("read", path),
        _ => Err(special_file(path)),
    };
    regular(fs::metadata(path))?;
    let file = rustix::fs::open(path, READ, rustix::fs::Mode::empty());
    let file = File::from(file.on_existing("read", path)?);
    let metadata = regular(file.metadata())?;
    Ok((file, metadata))
}

/// Files in `/proc` and `/sys` take up no blocks, and claim a size of nothing or of one page.
fn has_true_size(file: &File, metadata: &Metadata) -> io::Result<bool> {
    if metadata.blocks() > 0 {
        return Ok(true);
    }
    // From the last byte on, a true file has that one byte, or none if it is empty.
    let found = file.read_at(&mut [0; 2], metadata.len().saturating_sub(1))?;
    Ok(found as u64 == metadata.len().min(1))
}

/// The validators of RFC 9110.
struct Version {
    etag: String,
    modified: Timestamp,
    last_modified: String,
}

impl Version {
    fn of(metadata: &Metadata) -> Result<Self, ApiError> {
        let modified = timestamp(metadata.mtime());
        let last_modified = DateTimePrinter::new().timestamp_to_rfc9110_string(&modified);
        Ok(Self {
            etag: etag(metadata),
            modified,
            last_modified: last_modified.map_err(ApiError::internal)?,
        })
    }

    fn is_cached(&self, request: &HeaderMap) -> bool {
        request.typed_get::<IfNoneMatch>().is_some_and(|cached| {
            self.etag
                .parse::<ETag>()
                .is_ok_and(|etag| !cached.precondition_passes(&etag))
        })
    }

    /// `If-Range` takes only an exact match, and a date only once its second is over.
    fn allows_range(&self, request: &HeaderMap) -> bool {
        request.get(IF_RANGE).is_none_or(|condition| {
            let settled = self.modified.as_second() < Timestamp::now().as_second();
            *condition == self.etag || (*condition == self.last_modified && settled)
        })
    }
}

fn as_attachment(path: &Path) -> Builder {
    let mut head = Response::builder();
    if let Some(headers) = head.headers_mut() {
        headers.reserve(8);
    }
    head.header(
        CONTENT_TYPE,
        HeaderValue::from_static("application/octet-stream"),
    )
    .header(CONTENT_DISPOSITION, attachment(path))
}

pub(super) fn attachment(path: &Path) -> String {
    let mut disposition = "attachment; filename*=UTF-8''".to_owned();
    disposition.extend(utf8_percent_encode(
        &path.file_name().unwrap_or_default().to_string_lossy(),
        ESCAPED,
    ));
    disposition
}

fn unsatisfiable(size: u64) -> ApiError {
    let message = format!("the range selects nothing of the file's {size} bytes");
    let total = HeaderValue::try_from(format!("bytes */{size}")).expect("digits are valid");
    ApiError::new(Reason::RangeNotSatisfiable, message).with_header(CONTENT_RANGE, total)
}
