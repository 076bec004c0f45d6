//! A request to an executor that went wrong, as the caller hears of it.

use towline_shared::tunnel::handshake::Feature;
use towline_shared::{ApiError, Reason, body};

pub(crate) fn explain(error: hyper::Error) -> ApiError {
    if error.is_user() {
        return body::incomplete(std::error::Error::source(&error).unwrap_or(&error));
    }
    if error.is_parse() {
        return unacceptable(error);
    }
    let message = "the tunnel was lost before the answer; the request may have run";
    ApiError::new(Reason::TunnelLost, message)
}

pub(crate) fn unacceptable(what: impl std::fmt::Display) -> ApiError {
    let message = format!("the sandbox's executor gave an answer that is not allowed: {what}");
    ApiError::new(Reason::BadExecutorAnswer, message)
}

/// Refuses unless `feature` is among those that an executor of that version `has`.
pub(crate) fn require(feature: Feature, has: &[Feature], version: &str) -> Result<(), ApiError> {
    if has.contains(&feature) {
        return Ok(());
    }
    let message = format!(
        "this sandbox's executor ({version}) lacks {}; upgrade it",
        feature.name()
    );
    Err(ApiError::new(Reason::ExecutorTooOld, message))
}
