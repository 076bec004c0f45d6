//! A download that goes on from its offset after a cut, if the file is still the same.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use headers::{ContentRange, HeaderMapExt};
use http::header::{ETAG, IF_NONE_MATCH, IF_RANGE, RANGE};
use http::{HeaderValue, StatusCode};
use http_body::{Body as _, Frame, SizeHint};

use super::request::SandboxRequest;

/// Cuts in a row with no byte between them, after which the download fails.
const MAX_FRUITLESS: u8 = 4;

struct Resuming {
    request: SandboxRequest,
    etag: HeaderValue,
    /// The part of the file that is still to be sent.
    rest: std::ops::Range<u64>,
    fruitless: u8,
    source: Source,
}

enum Source {
    Flowing(Body),
    Asking(BoxFuture<'static, Result<Body, axum::Error>>),
}

/// An answer whose size or version is not known is left as it is.
pub(super) fn after_cuts(response: Response, request: SandboxRequest) -> Response {
    let size = response.body().size_hint().exact().filter(|&size| size > 0);
    let (Some(size), Some(etag), Some(start)) = (
        size,
        response.headers().get(ETAG).cloned(),
        start_of(&response),
    ) else {
        return response;
    };
    let rest = start..start.saturating_add(size);
    response.map(|body| {
        Body::new(Resuming {
            request,
            etag,
            rest,
            fruitless: 0,
            source: Source::Flowing(body),
        })
    })
}

fn start_of<B>(response: &Response<B>) -> Option<u64> {
    match response.status() {
        StatusCode::OK => Some(0),
        StatusCode::PARTIAL_CONTENT => Some(
            response
                .headers()
                .typed_get::<ContentRange>()?
                .bytes_range()?
                .0,
        ),
        _ => None,
    }
}

impl Resuming {
    fn ask_for_rest(&self) -> Source {
        let (mut request, etag, rest) =
            (self.request.clone(), self.etag.clone(), self.rest.clone());
        Source::Asking(Box::pin(async move {
            let range = format!("bytes={}-{}", rest.start, rest.end - 1);
            request
                .headers
                .insert(RANGE, range.try_into().map_err(axum::Error::new)?);
            request.headers.insert(IF_RANGE, etag.clone());
            request.headers.remove(IF_NONE_MATCH);
            let answer = request
                .send_with_retries(Body::empty())
                .await
                .map_err(axum::Error::new)?;
            let is_the_rest = answer.headers().get(ETAG) == Some(&etag)
                && start_of(&answer) == Some(rest.start)
                && answer.body().size_hint().exact() == Some(rest.end - rest.start);
            match is_the_rest {
                true => Ok(Body::new(answer.into_body())),
                false => Err(axum::Error::new(
                    "the file changed while its download was cut",
                )),
            }
        }))
    }
}

impl http_body::Body for Resuming {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        loop {
            let polled = match &mut self.source {
                Source::Flowing(body) => ready!(Pin::new(body).poll_frame(cx)),
                Source::Asking(asking) => {
                    let asked = ready!(asking.as_mut().poll(cx));
                    self.source = Source::Flowing(Body::empty());
                    self.source = Source::Flowing(asked?);
                    continue;
                }
            };
            match &polled {
                Some(Ok(frame)) => {
                    self.rest.start = self
                        .rest
                        .start
                        .saturating_add(frame.data_ref().map_or(0, Bytes::len) as u64);
                    self.fruitless = 0;
                }
                Some(Err(_)) if self.fruitless < MAX_FRUITLESS && !self.rest.is_empty() => {
                    self.fruitless += 1;
                    self.source = self.ask_for_rest();
                    continue;
                }
                Some(Err(_)) | None => {}
            }
            return Poll::Ready(polled);
        }
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.rest.end - self.rest.start)
    }
}
