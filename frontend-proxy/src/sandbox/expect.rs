//! `Expect: 100-continue`, from the caller through to the executor.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::Body;
use bytes::Bytes;
use http::Request;
use http_body::{Frame, SizeHint};
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

struct Held {
    /// `None` once the executor has asked for the body.
    asked: Option<Pin<Box<OwnedNotified>>>,
    body: Body,
}

/// hyper says `100 Continue` to the caller when its body is first read. Putting that off until the
/// executor says the same lets the executor's refusals, too, come before any body.
pub(super) fn hold_until_asked(mut request: Request<Body>) -> Request<Body> {
    let asked = Arc::new(Notify::new());
    let asking = asked.clone();
    hyper::ext::on_informational(&mut request, move |_| asking.notify_one());
    let asked = Some(Box::pin(asked.notified_owned()));
    request.map(|body| Body::new(Held { asked, body }))
}

impl http_body::Body for Held {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if let Some(asked) = &mut self.asked {
            ready!(asked.as_mut().poll(cx));
            self.asked = None;
        }
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
