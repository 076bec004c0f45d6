//! The error envelope of every route.

use std::fmt;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{HeaderName, HeaderValue, RETRY_AFTER};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::reason::Reason;

/// A refusal or failure. Its response has an [`ErrorBody`], and the [`Reason`] in its extensions for
/// the log.
#[derive(Debug, Clone)]
pub struct ApiError {
    reason: Reason,
    message: String,
    repeat_as_error: bool,
    headers: Vec<(HeaderName, HeaderValue)>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Error")]
pub struct ErrorBody {
    #[schemars(range(min = 400, max = 599))]
    pub code: u16,
    /// Stable, for programs. A later version may add more
    pub reason: String,
    /// Names the cause for people
    pub message: String,
    /// Agent routes repeat the message here, where ConnectOnion's clients look for it
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl ErrorBody {
    /// `None` for one that this version does not know.
    pub fn reason(&self) -> Option<Reason> {
        Reason::named(&self.reason)
    }
}

impl ApiError {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
            repeat_as_error: false,
            headers: Vec::new(),
        }
    }

    /// A mistake in the query, the path or a header.
    pub fn invalid_parameter(message: impl Into<String>) -> Self {
        Self::new(Reason::InvalidParameter, message)
    }

    /// A mistake in a value of the body.
    pub fn invalid_field(message: impl Into<String>) -> Self {
        Self::new(Reason::InvalidField, message)
    }

    pub fn too_large(message: impl Into<String>) -> Self {
        Self::new(Reason::TooLarge, message)
    }

    /// A fault of Towline's own.
    pub fn internal(cause: impl fmt::Display) -> Self {
        Self::new(Reason::Internal, format!("internal error: {cause}"))
    }

    pub fn body(&self) -> ErrorBody {
        ErrorBody {
            code: self.status().as_u16(),
            reason: self.reason.name().to_owned(),
            message: self.message.clone(),
            error: self.repeat_as_error.then(|| self.message.clone()),
        }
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
        self.reason.status()
    }

    pub fn reason(&self) -> Reason {
        self.reason
    }

    pub fn message(&self) -> &str {
        &self.message
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status(), Json(self.body())).into_response();
        if let StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE = self.status() {
            response.headers_mut().insert(RETRY_AFTER, 1.into());
        }
        response.headers_mut().extend(self.headers);
        response.extensions_mut().insert(self.reason);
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
