//! Bodies that wait for something, or end early.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::Body;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::Request;
use http_body::{Frame, SizeHint};
use tokio::sync::Notify;

use crate::auth::Caller;

/// hyper says `100 Continue` to the caller when its body is first read. Putting that off until the
/// executor says the same lets the executor's refusals, too, come before any body.
pub(super) fn hold_until_asked(mut request: Request<Body>) -> Request<Body> {
    let asked = Arc::new(Notify::new());
    let asking = asked.clone();
    hyper::ext::on_informational(&mut request, move |_| asking.notify_one());
    let signal = Some(Box::pin(asked.notified_owned()) as _);
    request.map(|body| {
        Body::new(Signalled {
            signal,
            effect: Effect::Starts,
            body,
        })
    })
}

/// Breaks the body off when the caller's token is no longer good.
pub(super) fn end_with_token(body: Body, caller: Arc<Caller>) -> Body {
    let signal = Some(Box::pin(async move { caller.lapsed().await }) as _);
    Body::new(Signalled {
        signal,
        effect: Effect::Breaks,
        body,
    })
}

struct Signalled {
    /// `None` once it has come.
    signal: Option<BoxFuture<'static, ()>>,
    effect: Effect,
    body: Body,
}

enum Effect {
    Starts,
    Breaks,
}

impl http_body::Body for Signalled {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        self.signal
            .take_if(|signal| signal.as_mut().poll(cx).is_ready());
        match (&self.effect, &self.signal) {
            (Effect::Starts, Some(_)) => Poll::Pending,
            (Effect::Breaks, None) => {
                Poll::Ready(Some(Err(axum::Error::new("the token is no longer good"))))
            }
            _ => Pin::new(&mut self.body).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
