//! The names of headers that are not in the `http` crate, and those that an executor may answer with.

use http::HeaderMap;
use http::header::ACCEPT;

use super::tus::header as tus;

/// In an archive's answer. An older frontend lets an older executor pass over its filters.
pub const FILTERED: &str = "X-Filtered";
pub const IDEMPOTENCY_KEY: &str = "Idempotency-Key";
pub const LAST_EVENT_ID: &str = "Last-Event-ID";
pub const PREFER: &str = "Prefer";
pub const PREFERENCE_APPLIED: &str = "Preference-Applied";
pub const RESUME_AFTER: &str = "X-Resume-After";
pub const SESSION_ID: &str = "X-Session-Id";

/// The frontend drops every other header of an executor's answer.
pub const IN_ANSWERS: &[&str] = &[
    "Accept-Ranges",
    "Content-Disposition",
    "Content-Length",
    "Content-Range",
    "Content-Type",
    "ETag",
    "Last-Modified",
    "Retry-After",
    FILTERED,
    PREFERENCE_APPLIED,
    RESUME_AFTER,
    SESSION_ID,
    tus::EXPIRES,
    tus::EXTENSION,
    tus::LENGTH,
    tus::MAX_SIZE,
    tus::METADATA,
    tus::OFFSET,
    tus::RESUMABLE,
    tus::VERSION,
];

/// Whether the list in the header `name` has `word`.
pub fn mentions(headers: &HeaderMap, name: &str, word: &str) -> bool {
    let lists = headers
        .get_all(name)
        .into_iter()
        .filter_map(|value| value.to_str().ok());
    lists
        .flat_map(|list| list.split([',', ';']))
        .any(|item| item.trim().eq_ignore_ascii_case(word))
}

/// Whether a request asks for server-sent events.
pub fn accepts_events(headers: &HeaderMap) -> bool {
    mentions(headers, ACCEPT.as_str(), "text/event-stream")
}
