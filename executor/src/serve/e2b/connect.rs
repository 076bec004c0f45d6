//! The Connect protocol, as E2B's clients speak it: JSON, uncompressed, by POST.
//!
//! A unary call's body is one message, and its error has a status. In a stream each message is in an
//! envelope of a flag byte and a length, the status is 200, and the last envelope holds any error.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::extract::{FromRequest, Request};
use axum::response::{IntoResponse, Response};
use bytes::{Buf, Bytes};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};
use towline_shared::api::Query;
use towline_shared::api::e2b::{
    AsUser, CONNECT_STREAM, CONNECT_TIMEOUT, KEEPALIVE_INTERVAL, SandboxNames,
};
use towline_shared::api::header::mentions;
use towline_shared::limits::MB;
use towline_shared::{ApiError, Reason, body};

const JSON: &str = "application/json";
const HEADER_SIZE: usize = 5;
const END_OF_STREAM: u8 = 2;

/// The longest message that is held whole.
const MAX_HELD: u64 = MB / 4;

/// One request to a method.
pub(super) struct Call {
    pub(super) method: String,
    /// The user to work as, if the caller named one.
    pub(super) user: Option<String>,
    pub(super) sandbox: SandboxNames,
    pub(super) timeout: Option<Duration>,
    deadline: Option<Instant>,
    keepalive: Option<Duration>,
    is_stream: bool,
    body: BodyDataStream,
    unread: Bytes,
    /// The bytes that are left of the message that is being read, or that a unary one may still have.
    left: u64,
    /// The limit of a unary call's message, once that has been begun.
    limit: Option<u64>,
}

#[derive(Debug)]
pub(super) struct Error {
    pub(super) code: Code,
    pub(super) message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Code {
    InvalidArgument,
    FailedPrecondition,
    Unauthenticated,
    PermissionDenied,
    NotFound,
    AlreadyExists,
    ResourceExhausted,
    Internal,
    DataLoss,
    Unimplemented,
    DeadlineExceeded,
}

impl<S: Sync> FromRequest<S> for Call {
    type Rejection = Response;

    async fn from_request(request: Request, _: &S) -> Result<Self, Response> {
        let headers = request.headers();
        let is_stream = mentions(headers, CONTENT_TYPE.as_str(), CONNECT_STREAM);
        if !is_stream && !mentions(headers, CONTENT_TYPE.as_str(), JSON) {
            let message = format!("Content-Type must be {JSON} or {CONNECT_STREAM}");
            let error = Error::new(Code::Unimplemented, message);
            return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, error.respond(false)).into_response());
        }
        Self::new(request, is_stream).map_err(|error| error.respond(is_stream))
    }
}

impl Call {
    fn new(request: Request, is_stream: bool) -> Result<Self, Error> {
        let (head, body) = request.into_parts();
        let encoding = head.headers.get(CONTENT_ENCODING);
        if encoding.is_some_and(|name| !name.as_bytes().eq_ignore_ascii_case(b"identity")) {
            return Err(compressed());
        }
        let query = Query::of(&head.uri)?;
        let AsUser { user } = query.deserialize()?;
        let timeout = number(&head.headers, CONNECT_TIMEOUT)?.map(Duration::from_millis);
        let method = head.uri.path().rsplit('/').next().unwrap_or_default();
        Ok(Self {
            method: method.to_owned(),
            user,
            sandbox: query.deserialize()?,
            timeout,
            deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            keepalive: number(&head.headers, KEEPALIVE_INTERVAL)?.map(Duration::from_secs),
            is_stream,
            body: body.into_data_stream(),
            unread: Bytes::new(),
            left: 0,
            limit: None,
        })
    }

    /// The request's only message, if it is short. Fields that `T` lacks are passed over.
    pub(super) async fn message<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        Ok(body::parse_json(&self.json().await?)?)
    }

    async fn json(&mut self) -> Result<Vec<u8>, Error> {
        let mut json = Vec::new();
        self.begin_message(MAX_HELD).await?;
        while let Some(piece) = self.piece().await? {
            json.extend_from_slice(&piece);
        }
        self.expect_end().await?;
        Ok(json)
    }

    /// Says whether there is another message, which is then read by [`piece`](Self::piece).
    pub(super) async fn begin_message(&mut self, limit: u64) -> Result<bool, Error> {
        if !self.is_stream {
            self.left = limit;
            return Ok(self.limit.replace(limit).is_none());
        }
        let mut header = Vec::new();
        while header.len() < HEADER_SIZE {
            match self.take((HEADER_SIZE - header.len()) as u64).await? {
                Some(bytes) => header.extend_from_slice(&bytes),
                None if header.is_empty() => return Ok(false),
                None => return Err(cut_short()),
            }
        }
        self.left = (&header[1..]).get_u32().into();
        match header[0] {
            0 if self.left > limit => Err(body::too_large(limit).into()),
            0 => Ok(true),
            1 => Err(compressed()),
            flags => Err(Error::invalid(format!("an envelope has the flags {flags}"))),
        }
    }

    /// More of the message, or `None` at its end.
    pub(super) async fn piece(&mut self) -> Result<Option<Bytes>, Error> {
        if self.is_stream && self.left == 0 {
            return Ok(None);
        }
        match self.take(self.left).await? {
            Some(_) if self.left == 0 => Err(body::too_large(self.limit.unwrap_or(0)).into()),
            None if self.is_stream => Err(cut_short()),
            piece => {
                self.left -= piece.as_ref().map_or(0, |piece| piece.len() as u64);
                Ok(piece)
            }
        }
    }

    pub(super) async fn expect_end(&mut self) -> Result<(), Error> {
        match self.take(1).await? {
            Some(_) => Err(Error::invalid("this method takes one message")),
            None => Ok(()),
        }
    }

    async fn take(&mut self, most: u64) -> Result<Option<Bytes>, Error> {
        while self.unread.is_empty() {
            let chunk = tokio::select! {
                chunk = self.body.try_next() => chunk.map_err(body::incomplete)?,
                error = expiry(self.deadline) => return Err(error),
            };
            let Some(chunk) = chunk else { return Ok(None) };
            self.unread = chunk;
        }
        let count = self.unread.len().min(most as usize);
        Ok(Some(self.unread.split_to(count)))
    }

    /// An answer of one message.
    pub(super) fn reply(&self, message: &Value) -> Response {
        match self.is_stream {
            true => respond_in_stream([envelope(0, message), end(None)].concat().into()),
            false => ([(CONTENT_TYPE, JSON)], message.to_string()).into_response(),
        }
    }

    /// Call it before the work of a method that answers with [`stream`](Self::stream).
    pub(super) fn expect_stream(&self, is_stream: bool) -> Result<(), Error> {
        let (method, wanted) = (&self.method, if is_stream { CONNECT_STREAM } else { JSON });
        match self.is_stream == is_stream {
            true => Ok(()),
            false => Err(Error::invalid(format!("{method} takes {wanted}"))),
        }
    }

    /// An answer of `messages`, up to their first error or the call's deadline. `keepalive` is sent
    /// after each silence of `quiet`, or of less if the caller asked for that.
    pub(super) fn stream(
        &self,
        messages: BoxStream<'static, Result<Value, Error>>,
        keepalive: &Value,
        quiet: Duration,
    ) -> Response {
        let quiet = self.keepalive.map_or(quiet, |asked| asked.min(quiet));
        let (deadline, keepalive) = (self.deadline, envelope(0, keepalive));
        let envelopes = stream::unfold(Some(messages), move |messages| {
            let keepalive = keepalive.clone();
            async move {
                let mut messages = messages?;
                let next = tokio::select! {
                    biased;
                    error = expiry(deadline) => Some(Err(error)),
                    next = messages.next() => next,
                    () = sleep(quiet) => return Some((keepalive, Some(messages))),
                };
                Some(match next.transpose() {
                    Ok(Some(message)) => (envelope(0, &message), Some(messages)),
                    last => (end(last.err()), None),
                })
            }
        });
        respond_in_stream(Body::from_stream(envelopes.map(Ok::<_, Infallible>)))
    }

    /// The answer for a method's outcome.
    pub(super) fn answer(&self, outcome: Result<Response, Error>) -> Response {
        outcome.unwrap_or_else(|error| error.respond(self.is_stream))
    }

    pub(super) fn unknown_method(&self) -> Error {
        let message = format!("Towline does not serve the method {}", self.method);
        Error::new(Code::Unimplemented, message)
    }
}

impl Error {
    pub(super) fn new(code: Code, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { code, message }
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    fn json(&self) -> Value {
        json!({"code": self.code.parts().0, "message": self.message})
    }

    fn respond(self, is_stream: bool) -> Response {
        if is_stream {
            return respond_in_stream(end(Some(self)).into());
        }
        let (_, status) = self.code.parts();
        (status, [(CONTENT_TYPE, JSON)], self.json().to_string()).into_response()
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        let code = match (error.reason(), error.status().as_u16()) {
            (Reason::AlreadyExists | Reason::FileExists, _) => Code::AlreadyExists,
            (Reason::UnknownUser, _) => Code::Unauthenticated,
            (Reason::PermissionDenied, _) => Code::PermissionDenied,
            (Reason::NoSuchFile, _) | (_, 404) => Code::NotFound,
            (_, 400 | 413) => Code::InvalidArgument,
            (_, 401) => Code::Unauthenticated,
            (_, 409) => Code::FailedPrecondition,
            (_, 429) => Code::ResourceExhausted,
            (_, 501) => Code::Unimplemented,
            _ => Code::Internal,
        };
        Self::new(code, error.message())
    }
}

impl Code {
    fn parts(self) -> (&'static str, StatusCode) {
        match self {
            Self::InvalidArgument => ("invalid_argument", StatusCode::BAD_REQUEST),
            Self::FailedPrecondition => ("failed_precondition", StatusCode::BAD_REQUEST),
            Self::Unauthenticated => ("unauthenticated", StatusCode::UNAUTHORIZED),
            Self::PermissionDenied => ("permission_denied", StatusCode::FORBIDDEN),
            Self::NotFound => ("not_found", StatusCode::NOT_FOUND),
            Self::AlreadyExists => ("already_exists", StatusCode::CONFLICT),
            Self::ResourceExhausted => ("resource_exhausted", StatusCode::TOO_MANY_REQUESTS),
            Self::Internal => ("internal", StatusCode::INTERNAL_SERVER_ERROR),
            Self::DataLoss => ("data_loss", StatusCode::INTERNAL_SERVER_ERROR),
            Self::Unimplemented => ("unimplemented", StatusCode::NOT_IMPLEMENTED),
            Self::DeadlineExceeded => ("deadline_exceeded", StatusCode::GATEWAY_TIMEOUT),
        }
    }
}

/// A header's number. As for E2B, 0 asks for nothing.
fn number(headers: &HeaderMap, name: &str) -> Result<Option<u64>, Error> {
    let Some(value) = headers.get(name) else {
        return Ok(None);
    };
    match value.to_str().ok().and_then(|text| text.parse().ok()) {
        Some(0) => Ok(None),
        None => Err(Error::invalid(format!("{name} must be a whole number"))),
        number => Ok(number),
    }
}

async fn expiry(deadline: Option<Instant>) -> Error {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
    Error::new(Code::DeadlineExceeded, "the call's timeout has passed")
}

fn envelope(flags: u8, message: &Value) -> Bytes {
    let mut bytes = vec![flags, 0, 0, 0, 0];
    serde_json::to_writer(&mut bytes, message).expect("a value serializes");
    let length = (bytes.len() - HEADER_SIZE) as u32;
    bytes[1..HEADER_SIZE].copy_from_slice(&length.to_be_bytes());
    bytes.into()
}

fn end(error: Option<Error>) -> Bytes {
    let message = error.map_or_else(|| json!({}), |error| json!({"error": error.json()}));
    envelope(END_OF_STREAM, &message)
}

fn respond_in_stream(body: Body) -> Response {
    ([(CONTENT_TYPE, CONNECT_STREAM)], body).into_response()
}

fn compressed() -> Error {
    Error::new(Code::Unimplemented, "a message must not be compressed")
}

fn cut_short() -> Error {
    Error::invalid("the body ends inside a message")
}
