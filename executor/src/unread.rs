//! Telling the frontend that a stream is spent, when an answer comes before its request's end.
//!
//! hyper closes such a connection only after it has sent the answer's head, and a stream has no
//! half-close to show it. The frontend would keep the stream, and its next request would be lost.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

/// Whether some of a request's body has not been read.
pub(crate) struct Unread(Arc<AtomicBool>);

pub(crate) struct Watched {
    body: Incoming,
    unread: Arc<AtomicBool>,
}

impl Unread {
    pub(crate) fn watch(request: Request<Incoming>) -> (Self, Request<Watched>) {
        let unread = Arc::new(AtomicBool::new(!request.body().is_end_stream()));
        (
            Self(unread.clone()),
            request.map(|body| Watched { body, unread }),
        )
    }

    pub(crate) fn mark<B>(self, response: &mut Response<B>) {
        if self.0.load(Relaxed) && response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let close = HeaderValue::from_static("close");
            response.headers_mut().append(CONNECTION, close);
        }
    }
}

impl Body for Watched {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if frame.is_none() || self.body.is_end_stream() {
            self.unread.store(false, Relaxed);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
