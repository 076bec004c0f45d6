//! A download's conditions, in the order of RFC 9110, section 13.2.2.
//!
//! They are judged by the validators in the executor's answer, which describe the very file that it
//! opened. So they hold with an executor of any age.

use std::time::SystemTime;

use axum::response::{IntoResponse, Response};
use headers::{HeaderMapExt, IfModifiedSince, IfUnmodifiedSince, LastModified};
use http::header::{ETAG, IF_MATCH, IF_NONE_MATCH, LAST_MODIFIED};
use http::{HeaderMap, StatusCode};
use towline_shared::{ApiError, EntityTags, Reason};

/// `answer`, or the 304 or 412 that takes its place.
pub(super) fn apply(request: &HeaderMap, answer: Response) -> Result<Response, ApiError> {
    if !answer.status().is_success() && answer.status() != StatusCode::NOT_MODIFIED {
        return Ok(answer);
    }
    let file = answer.headers();
    let etag = file.get(ETAG).and_then(|etag| etag.to_str().ok());
    let modified = || file.typed_get::<LastModified>().map(SystemTime::from);

    let is_expected = match EntityTags::of(request, IF_MATCH) {
        Some(tags) => tags.match_strongly(etag),
        None => request
            .typed_get::<IfUnmodifiedSince>()
            .is_none_or(|since| modified().is_some_and(|time| since.precondition_passes(time))),
    };
    if !is_expected {
        return Err(ApiError::new(
            Reason::PreconditionFailed,
            "the file is not the version that If-Match or If-Unmodified-Since names",
        ));
    }
    let is_cached = match EntityTags::of(request, IF_NONE_MATCH) {
        Some(tags) => tags.match_weakly(etag),
        None => request
            .typed_get::<IfModifiedSince>()
            .is_some_and(|since| modified().is_some_and(|time| !since.is_modified(time))),
    };
    if !is_cached || answer.status() == StatusCode::NOT_MODIFIED {
        return Ok(answer);
    }
    let validators = [ETAG, LAST_MODIFIED].into_iter();
    let validators: HeaderMap = validators
        .filter_map(|name| Some((name.clone(), file.get(name)?.clone())))
        .collect();
    Ok((StatusCode::NOT_MODIFIED, validators).into_response())
}
