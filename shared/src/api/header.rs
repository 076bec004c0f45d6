//! The names of headers that are not in the `http` crate, and those that an executor may answer with.

use super::tus::header as tus;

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
