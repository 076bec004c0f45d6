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

#[cfg(test)]
mod tests {
    use axum::Router;
    use axum::routing::put;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio_util::sync::CancellationToken;
    use towline_shared::server::serve;

    use crate::routes::Routes;

    #[tokio::test]
    async fn only_an_answer_that_leaves_a_body_unread_closes_the_stream() {
        for (path, rest, closes) in [
            ("/ignore", "content-length: 2\r\n\r\n", true),
            ("/ignore", "transfer-encoding: chunked\r\n\r\n", true),
            ("/ignore", "\r\n", false),
            ("/read", "content-length: 2\r\n\r\nhi", false),
            (
                "/read",
                "transfer-encoding: chunked\r\n\r\n0\r\n\r\n",
                false,
            ),
        ] {
            let router = Router::new()
                .route("/ignore", put(async || ()))
                .route("/read", put(async |_: String| ()));
            let (mut near, far) = tokio::io::duplex(1024);
            let ask = async move {
                let request = format!("PUT {path} HTTP/1.1\r\n{rest}");
                near.write_all(request.as_bytes()).await.unwrap();
                let mut head = Vec::new();
                near.read_buf(&mut head).await.unwrap();
                String::from_utf8(head).unwrap()
            };
            let stop = CancellationToken::new();
            let (head, ()) = tokio::join!(ask, serve(far, Routes::new([router]), None, &stop));
            assert_eq!(head.contains("connection: close"), closes, "{rest}{head}");
        }
    }
}
