//! The error envelope of every route.

use std::fmt;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{HeaderName, HeaderValue, RETRY_AFTER};
use serde::Serialize;

/// A refusal or failure, as the caller sees it: `{"code","reason","message"}`.
#[derive(Debug, Clone)]
pub struct ApiError {
    status: StatusCode,
    reason: &'static str,
    message: String,
    /// Agent routes repeat the message as `error`, where ConnectOnion's clients look for it.
    repeat_as_error: bool,
    headers: Vec<(HeaderName, HeaderValue)>,
}

/// An error's `reason`, left in its response's extensions for the log.
#[derive(Debug, Clone, Copy)]
pub struct Reason(pub &'static str);

impl ApiError {
    /// `reason` is stable for programs; `message` names the cause for people.
    pub fn new(status: StatusCode, reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            status,
            reason,
            message: message.into(),
            repeat_as_error: false,
            headers: Vec::new(),
        }
    }

    pub fn bad_request(reason: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason, message)
    }

    /// A mistake in the query, the path or a header.
    pub fn invalid_parameter(message: impl Into<String>) -> Self {
        Self::bad_request("invalid_parameter", message)
    }

    /// A mistake in a value of the body.
    pub fn invalid_field(message: impl Into<String>) -> Self {
        Self::bad_request("invalid_field", message)
    }

    pub fn too_large(message: impl Into<String>) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
    }

    /// A fault of Towline's own.
    pub fn internal(cause: impl fmt::Display) -> Self {
        let message = format!("internal error: {cause}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", message)
    }

    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.push((name, value));
        self
    }

    /// Also gives the message under the key `error`.
    pub fn with_error_key(mut self) -> Self {
        self.repeat_as_error = true;
        self
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub fn reason(&self) -> &'static str {
        self.reason
    }

    pub fn message(&self) -> &str {
        &self.message
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        #[derive(Serialize)]
        struct Envelope<'a> {
            code: u16,
            reason: &'a str,
            message: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            error: Option<&'a str>,
        }

        let envelope = Envelope {
            code: self.status.as_u16(),
            reason: self.reason,
            message: &self.message,
            error: self.repeat_as_error.then_some(&self.message),
        };
        let mut response = (self.status, Json(envelope)).into_response();
        if let StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE = self.status {
            response.headers_mut().insert(RETRY_AFTER, 1.into());
        }
        response.headers_mut().extend(self.headers);
        response.extensions_mut().insert(Reason(self.reason));
        response
    }
}

impl From<tokio::task::JoinError> for ApiError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::internal(error)
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}
