//! `multipart/form-data`, streamed, with the bounds that multer does not have.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use axum::body::{Body, BodyDataStream};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use towline_shared::budget::Share;
use towline_shared::units::show_size;
use towline_shared::{ApiError, Reason, body};

use crate::memory::budget;

/// The longest preamble, and what multer may take in without giving anything out. It holds a part's
/// headers until they end, however long they are.
const MAX_HELD: usize = 1024 * 1024;

/// What multer is given at a time.
const PORTION: usize = 64 * 1024;

/// The body as multer gets it.
struct Feed {
    body: BodyDataStream,
    rest: Bytes,
    /// The first boundary, until it has come. What is before it is dropped, since multer would hold it.
    opening: Option<String>,
    total: u64,
    limit: u64,
    valve: Arc<Valve>,
    /// For as much as multer has ever held beyond two portions, since its buffer does not shrink.
    share: Share,
}

/// multer takes all that is ready whenever it is polled. This lets it have more only once it can do
/// nothing with what it has.
#[derive(Default)]
struct Valve {
    allowed: AtomicUsize,
    /// What it has taken since it last gave anything out.
    held: AtomicUsize,
}

pub(crate) struct Form {
    parts: multer::Multipart<'static>,
    valve: Arc<Valve>,
}

pub(crate) struct Part {
    field: multer::Field<'static>,
    valve: Arc<Valve>,
}

impl Form {
    /// `limit` bounds the body as a whole.
    pub(crate) fn new(headers: &HeaderMap, body: Body, limit: u64) -> Result<Self, ApiError> {
        let content_type = headers
            .get(CONTENT_TYPE)
            .and_then(|value| value.to_str().ok());
        let boundary = multer::parse_boundary(content_type.unwrap_or_default())
            .map_err(|_| invalid("Content-Type must be multipart/form-data, with a boundary"))?;
        let valve = Arc::<Valve>::default();
        let source = Feed {
            body: body.into_data_stream(),
            rest: Bytes::new(),
            opening: Some(format!("--{boundary}")),
            total: 0,
            limit,
            valve: valve.clone(),
            share: budget().nothing(),
        };
        let parts = multer::Multipart::new(source, boundary);
        Ok(Self { parts, valve })
    }

    /// The next part, or `None` at the closing boundary. Drop the previous part first.
    pub(crate) async fn next(&mut self) -> Result<Option<Part>, ApiError> {
        let field = poll_fn(|cx| self.valve.drive(|| self.parts.poll_next_field(cx)));
        let field = field.await.map_err(explain)?;
        field
            .iter()
            .try_for_each(|field| check_is_plain(field.headers()))?;
        let valve = self.valve.clone();
        Ok(field.map(|field| Part { field, valve }))
    }
}

impl Valve {
    fn drive<T>(&self, mut multer: impl FnMut() -> Poll<T>) -> Poll<T> {
        loop {
            if let Poll::Ready(output) = multer() {
                self.allowed.store(0, Relaxed);
                self.held.store(0, Relaxed);
                return Poll::Ready(output);
            }
            // With some of its portion left, it is the body that it waits for.
            if self.allowed.load(Relaxed) > 0 {
                return Poll::Pending;
            }
            self.allowed.store(PORTION, Relaxed);
        }
    }
}

impl Feed {
    fn receive(&mut self, chunk: Bytes) -> Result<(), ApiError> {
        self.total += chunk.len() as u64;
        if self.total > self.limit {
            return Err(body::too_large(self.limit));
        }
        let Some(opening) = &self.opening else {
            self.rest = chunk;
            return Ok(());
        };
        let bytes = match self.rest.is_empty() {
            true => chunk,
            false => [&self.rest[..], &chunk].concat().into(),
        };
        let found = memchr::memmem::find(&bytes, opening.as_bytes());
        // The boundary may have begun at the end of these bytes.
        self.rest = bytes.slice(found.unwrap_or(bytes.len().saturating_sub(opening.len()))..);
        self.opening.take_if(|_| found.is_some());
        if self.total - self.rest.len() as u64 > MAX_HELD as u64 {
            let limit = show_size(MAX_HELD as u64);
            return Err(invalid(format_args!("no boundary in its first {limit}")));
        }
        Ok(())
    }
}

impl Stream for Feed {
    type Item = Result<Bytes, ApiError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let allowed = self.valve.allowed.load(Relaxed);
        if allowed == 0 {
            return Poll::Pending;
        }
        while self.rest.is_empty() || self.opening.is_some() {
            let Some(chunk) = ready!(self.body.poll_next_unpin(cx)) else {
                return Poll::Ready(None);
            };
            self.receive(chunk.map_err(body::incomplete)?)?;
        }
        let size = self.rest.len().min(allowed);
        self.valve.allowed.store(allowed - size, Relaxed);
        let held = self.valve.held.fetch_add(size, Relaxed);
        let drawn = held.saturating_sub(2 * PORTION).max(self.share.size());
        if held > MAX_HELD || !self.share.try_resize(drawn) {
            return Poll::Ready(Some(Err(invalid(
                "no boundary, or no end to a part's headers",
            ))));
        }
        Poll::Ready(Some(Ok(self.rest.split_to(size))))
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
            self.check_size(bytes.len() as u64, limit)?;
        }
        String::from_utf8(bytes).map_err(|_| self.not_utf8())
    }

    pub(crate) fn check_size(&self, size: u64, limit: u64) -> Result<(), ApiError> {
        if size > limit {
            let (name, limit) = (self.name(), show_size(limit));
            return Err(invalid(format_args!("the field {name} is over {limit}")));
        }
        Ok(())
    }

    pub(crate) fn not_utf8(&self) -> ApiError {
        invalid(format_args!("the field {} is not UTF-8", self.name()))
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
        let Self { field, valve } = &mut *self;
        let chunk = ready!(valve.drive(|| field.poll_next_unpin(cx)));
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

/// Whether a request says that its body is multipart.
pub(crate) fn is_form(headers: &HeaderMap) -> bool {
    let media_type = headers.get(CONTENT_TYPE);
    media_type.is_some_and(|it| {
        it.as_bytes()
            .to_ascii_lowercase()
            .starts_with(b"multipart/")
    })
}

pub(crate) fn missing_file() -> ApiError {
    ApiError::new(Reason::MissingFile, "the form has no field named file")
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
