//! A request to an executor that went wrong, as the caller hears of it.

use towline_shared::{ApiError, Reason, body};

pub(super) fn explain(error: hyper::Error) -> ApiError {
    if error.is_user() {
        return body::incomplete(std::error::Error::source(&error).unwrap_or(&error));
    }
    if error.is_parse() {
        return unacceptable(error);
    }
    tunnel_lost()
}

pub(super) fn tunnel_lost() -> ApiError {
    let message = "the tunnel was lost before the answer; the request may have run";
    ApiError::new(Reason::TunnelLost, message)
}

pub(super) fn unacceptable(what: impl std::fmt::Display) -> ApiError {
    let message = format!("the sandbox's executor gave an answer that is not allowed: {what}");
    ApiError::new(Reason::BadExecutorAnswer, message)
}
