//! What a sandbox may say to a caller.
//!
//! Code in a sandbox can replace its executor. It must not get to redirect a caller, set a cookie
//! or show a page on the frontend's origin, so only what the contract names passes.

use std::sync::LazyLock;

use axum::body::Body;
use axum::response::Response;
use http::header::{
    CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE, LOCATION, TRANSFER_ENCODING,
    X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderName, HeaderValue, StatusCode};
use towline_shared::ApiError;
use towline_shared::api::{Feature, ReplyKind, Route, Server, e2b, header, tus};
use towline_shared::body::flushing_before_error;
use uuid::Uuid;

use super::fault::unacceptable;
use crate::tunnels::ExecutorBody;

const EVENT_STREAM: &[u8] = b"text/event-stream";

/// Any route may fail with one of these.
const ERRORS: &[u16] = &[
    400, 401, 404, 409, 412, 413, 415, 416, 429, 500, 501, 502, 503, 504,
];

/// And E2B's routes with these, too.
const E2B_ERRORS: &[u16] = &[403, 507];

static HEADERS: LazyLock<Vec<HeaderName>> = LazyLock::new(|| {
    let names = header::IN_ANSWERS.iter().map(|name| name.parse());
    names
        .collect::<Result<_, _>>()
        .expect("the contract's names are valid")
});

/// `path` is the one that the caller asked for.
pub(super) fn vet(
    answer: Response<ExecutorBody>,
    route: &Route,
    path: &str,
) -> Result<Response, ApiError> {
    let (head, body) = answer.into_parts();
    let status = head.status.as_u16();
    // An upgrade that was asked for never comes here.
    let is_e2b = route.server == Server::Executor(Feature::E2B);
    let is_error = ERRORS.contains(&status) || is_e2b && E2B_ERRORS.contains(&status);
    if !(status >= 200 && route.statuses.contains(&status) || is_error) {
        return Err(unacceptable(format_args!(
            "the status {}",
            head.status.as_u16()
        )));
    }
    let mut response = Response::new(Body::new(body));
    *response.status_mut() = head.status;
    let headers = response.headers_mut();
    headers.reserve(head.headers.len().min(HEADERS.len()) + 2);
    // Of a header that is repeated only the last stays, and that is the one checked below.
    for (name, value) in head
        .headers
        .iter()
        .filter(|(name, _)| HEADERS.contains(name))
    {
        headers.insert(name, value.clone());
    }
    if head.headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if headers.contains_key(tus::header::OFFSET) {
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    }
    // The executor names only a new upload's ID, so it cannot send the caller elsewhere.
    if let Some(created) = head
        .headers
        .get(LOCATION)
        .filter(|_| head.status == StatusCode::CREATED)
    {
        let id = Uuid::try_parse_ascii(created.as_bytes())
            .map_err(|_| unacceptable("a Location that is no ID"))?;
        let location = format!("{path}/{id}");
        headers.insert(LOCATION, location.try_into().map_err(ApiError::internal)?);
    }

    let value = |name| {
        headers
            .get(name)
            .map(HeaderValue::as_bytes)
            .unwrap_or_default()
    };
    let is_file = matches!(route.reply, ReplyKind::File(_)) && head.status.as_u16() < 400;
    let acceptable = match value(CONTENT_TYPE) {
        b"application/json" => !is_file,
        b"" => head.status == StatusCode::NO_CONTENT,
        b"application/octet-stream" | b"application/x-tar" | b"application/gzip" => {
            is_file && value(CONTENT_DISPOSITION).starts_with(b"attachment")
        }
        EVENT_STREAM => route.reply == ReplyKind::Events,
        other => is_e2b && !is_file && other == e2b::CONNECT_STREAM.as_bytes(),
    };
    if !acceptable {
        return Err(unacceptable("a content type that the route does not have"));
    }
    let is_archive = matches!(
        value(CONTENT_TYPE),
        b"application/x-tar" | b"application/gzip"
    );
    if is_archive {
        return Ok(response.map(flushing_before_error));
    }
    if is_event_stream(&response) {
        let headers = response.headers_mut();
        // Events are always UTF-8, but Python's requests reads text as Latin-1 unless it is told.
        headers.insert(
            CONTENT_TYPE,
            HeaderValue::from_static("text/event-stream; charset=utf-8"),
        );
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        // Without this, nginx holds events back until its buffer is full.
        headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    }
    Ok(response)
}

pub(crate) fn is_event_stream(response: &Response) -> bool {
    response
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|value| value.as_bytes().starts_with(EVENT_STREAM))
}
