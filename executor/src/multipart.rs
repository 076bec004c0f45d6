//! `multipart/form-data`, streamed, with the bounds that multer does not have.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use towline_shared::units::show_size;
use towline_shared::{ApiError, Reason, body};

/// What multer may take in without giving anything out. It holds a preamble or a part's headers
/// until they end, however long they are.
const MAX_HELD: usize = 1024 * 1024;

pub(crate) struct Form {
    parts: multer::Multipart<'static>,
    held: Arc<AtomicUsize>,
}

pub(crate) struct Part {
    field: multer::Field<'static>,
    held: Arc<AtomicUsize>,
}

impl Form {
    /// `limit` bounds the body as a whole.
    pub(crate) fn new(headers: &HeaderMap, body: Body, limit: u64) -> Result<Self, ApiError> {
        let content_type = headers
            .get(CONTENT_TYPE)
            .and_then(|value| value.to_str().ok());
        let boundary = multer::parse_boundary(content_type.unwrap_or_default())
            .map_err(|_| invalid("Content-Type must be multipart/form-data, with a boundary"))?;
        let held = Arc::new(AtomicUsize::new(0));
        let taken_in = held.clone();
        let mut total = 0;
        let source = body.into_data_stream().map(move |chunk| {
            let chunk = chunk.map_err(body::incomplete)?;
            total += chunk.len() as u64;
            if total > limit {
                return Err(body::too_large(limit));
            }
            if taken_in.fetch_add(chunk.len(), Relaxed) > MAX_HELD {
                return Err(invalid("no boundary, or no end to a part's headers"));
            }
            Ok(chunk)
        });
        let parts = multer::Multipart::new(source, boundary);
        Ok(Self { parts, held })
    }

    /// The next part, or `None` at the closing boundary. Drop the previous part first.
    pub(crate) async fn next(&mut self) -> Result<Option<Part>, ApiError> {
        let field = self.parts.next_field().await.map_err(explain)?;
        self.held.store(0, Relaxed);
        field
            .iter()
            .try_for_each(|field| check_is_plain(field.headers()))?;
        let held = self.held.clone();
        Ok(field.map(|field| Part { field, held }))
    }
}

impl Part {
    pub(crate) fn name(&self) -> &str {
        self.field.name().unwrap_or_default()
    }

    pub(crate) fn file_name(&self) -> Option<&str> {
        self.field.file_name()
    }

    pub(crate) fn mime_type(&self) -> Option<String> {
        self.field
            .content_type()
            .map(|mime| mime.essence_str().to_owned())
    }

    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, ApiError> {
        self.next().await.transpose()
    }

    pub(crate) async fn text(mut self, limit: u64) -> Result<String, ApiError> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() as u64 > limit {
                let (name, limit) = (self.name(), show_size(limit));
                return Err(invalid(format_args!("the field {name} is over {limit}")));
            }
        }
        String::from_utf8(bytes)
            .map_err(|_| invalid(format_args!("the field {} is not UTF-8", self.name())))
    }

    /// Discards the rest, and returns how much that was.
    pub(crate) async fn skip(mut self) -> Result<u64, ApiError> {
        let mut size = 0;
        while let Some(chunk) = self.chunk().await? {
            size += chunk.len() as u64;
        }
        Ok(size)
    }
}

impl Stream for Part {
    type Item = Result<Bytes, ApiError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let chunk = ready!(self.field.poll_next_unpin(cx));
        self.held.store(0, Relaxed);
        Poll::Ready(chunk.map(|chunk| chunk.map_err(explain)))
    }
}

/// A part's bytes are taken as they are, so one that says they are encoded or partial is refused.
fn check_is_plain(headers: &HeaderMap) -> Result<(), ApiError> {
    for (name, value) in headers {
        let text = value.as_bytes().to_ascii_lowercase();
        match (name.as_str(), &*text) {
            ("content-transfer-encoding", b"binary" | b"8bit" | b"7bit")
            | ("content-encoding", b"identity") => {}
            ("content-transfer-encoding" | "content-encoding" | "content-range", _) => {
                return Err(invalid(format_args!(
                    "a part has {name}: {value:?}; send its content whole and as it is"
                )));
            }
            _ => {}
        }
    }
    Ok(())
}

pub(crate) fn invalid(cause: impl std::fmt::Display) -> ApiError {
    ApiError::new(
        Reason::InvalidMultipart,
        format!("invalid multipart body: {cause}"),
    )
}

fn explain(error: multer::Error) -> ApiError {
    use multer::Error::{IncompleteFieldData, IncompleteStream, StreamReadFailed};
    match error {
        StreamReadFailed(cause) => cause.downcast().map_or_else(invalid, |ours| *ours),
        IncompleteStream | IncompleteFieldData { .. } => {
            invalid("it ends before its closing boundary")
        }
        other => invalid(other),
    }
}
