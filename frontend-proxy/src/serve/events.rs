//! A request or an answer that may outlast the token or the preview that opened it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body::{Frame, SizeHint};
use towline_shared::{ApiError, Reason};

use crate::auth::Caller;
use crate::sandbox::is_event_stream;

pub(super) const LAPSED: &str = "the token has expired or was revoked";

struct Events {
    /// `None` once the token has lapsed.
    lapse: Option<BoxFuture<'static, ()>>,
    body: Body,
}

/// Breaks an event stream off when the caller's token is no longer good. Any other answer is left
/// as it is.
pub(super) fn end_with_token(response: Response, caller: Arc<Caller>) -> Response {
    match is_event_stream(&response) {
        true => end_with(response, caller),
        false => response,
    }
}

/// The same for an answer of any kind.
pub(super) fn end_with(response: Response, caller: Arc<Caller>) -> Response {
    response.map(|body| end_body_with(body, caller))
}

/// The same for a body in either direction.
pub(super) fn end_body_with(body: Body, caller: Arc<Caller>) -> Body {
    let lapse = Some(Box::pin(async move { caller.lapsed().await }) as _);
    Body::new(Events { lapse, body })
}

/// Refuses a request that is still unanswered when the caller's token is no longer good.
pub(super) async fn unless_lapsed<T, E: From<ApiError>>(
    caller: &Caller,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    tokio::select! {
        biased;
        () = caller.lapsed() => Err(ApiError::new(Reason::InvalidToken, LAPSED).into()),
        outcome = work => outcome,
    }
}

impl http_body::Body for Events {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        self.lapse
            .take_if(|lapse| lapse.as_mut().poll(cx).is_ready());
        match self.lapse {
            None => Poll::Ready(Some(Err(axum::Error::new("the token is no longer good")))),
            Some(_) => Pin::new(&mut self.body).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
