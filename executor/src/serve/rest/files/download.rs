//! `GET` and `HEAD /files/download`.

use std::ops::Range;

use axum::body::Body;
use axum::response::Response;
use headers::{ETag, HeaderMapExt, IfNoneMatch};
use http::header::{
    ACCEPT_RANGES, CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG,
    IF_RANGE, LAST_MODIFIED, RANGE,
};
use http::response::Builder;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;
use towline_shared::api::files::DOWNLOAD;
use towline_shared::{ApiError, Reason};

use super::content::{FileBody, attachment};
use super::range::{self, Selection};
use crate::files::AbsolutePath;
use crate::files::download::{self, Download, Version};
use crate::users::User;

pub(super) async fn download(
    method: Method,
    user: User,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let path = AbsolutePath::resolve(&DOWNLOAD.query(&uri)?.path.0, &user).await?;
    send_file(path, method, headers).await
}

/// The file, or what the request's `headers` select of it.
pub(crate) async fn send_file(
    path: AbsolutePath,
    method: Method,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let disposition = attachment(&path);
    let select = move |version: &Version| select(version, &method, &headers);
    let (head, reader) = match download::download(path, select).await? {
        Download::Selected(head, reader) => (head, reader),
        Download::Unsized(reader) => (head_with_ranges("none"), Some(reader)),
    };
    let body = reader.map_or_else(Body::empty, |reader| Body::new(FileBody(reader)));
    let head = head.header(CONTENT_DISPOSITION, disposition);
    head.body(body).map_err(ApiError::internal)
}

/// The head of the response, and the bytes that follow it if any do.
fn select(
    version: &Version,
    method: &Method,
    request: &HeaderMap,
) -> Result<(Builder, Option<Range<u64>>), ApiError> {
    let size = version.size;
    let last_modified = DateTimePrinter::new().timestamp_to_rfc9110_string(&version.modified);
    let last_modified = last_modified.map_err(ApiError::internal)?;
    let head = head_with_ranges("bytes")
        .header(ETAG, &version.etag)
        .header(LAST_MODIFIED, &last_modified);
    if is_cached(version, request) {
        return Ok((head.status(StatusCode::NOT_MODIFIED), None));
    }
    let asked = request.get(RANGE).and_then(|range| range.to_str().ok());
    let asked =
        asked.filter(|_| method == Method::GET && allows_range(version, &last_modified, request));
    let (head, range) = match asked.map_or(Selection::Whole, |text| range::select(text, size)) {
        Selection::Whole => (head, 0..size),
        Selection::Part(range) => {
            let content_range = format!("bytes {}-{}/{size}", range.start, range.end - 1);
            let head = head.status(StatusCode::PARTIAL_CONTENT);
            (head.header(CONTENT_RANGE, content_range), range)
        }
        Selection::Unsatisfiable => return Err(unsatisfiable(size)),
    };
    let head = head.header(CONTENT_LENGTH, range.end - range.start);
    Ok((head, Some(range).filter(|_| method != Method::HEAD)))
}

fn is_cached(version: &Version, request: &HeaderMap) -> bool {
    request.typed_get::<IfNoneMatch>().is_some_and(|cached| {
        let etag = version.etag.parse::<ETag>();
        etag.is_ok_and(|etag| !cached.precondition_passes(&etag))
    })
}

/// `If-Range` takes only an exact match, and a date only once its second is over.
fn allows_range(version: &Version, last_modified: &str, request: &HeaderMap) -> bool {
    request.get(IF_RANGE).is_none_or(|condition| {
        let settled = version.modified.as_second() < Timestamp::now().as_second();
        *condition == version.etag || (condition == last_modified && settled)
    })
}

fn head_with_ranges(unit: &'static str) -> Builder {
    let mut head = Response::builder();
    if let Some(headers) = head.headers_mut() {
        headers.reserve(8);
    }
    let binary = HeaderValue::from_static("application/octet-stream");
    head.header(CONTENT_TYPE, binary)
        .header(ACCEPT_RANGES, HeaderValue::from_static(unit))
}

fn unsatisfiable(size: u64) -> ApiError {
    let message = format!("the range selects nothing of the file's {size} bytes");
    let total = HeaderValue::try_from(format!("bytes */{size}")).expect("digits are valid");
    ApiError::new(Reason::RangeNotSatisfiable, message).with_header(CONTENT_RANGE, total)
}
