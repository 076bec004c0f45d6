//! Deadlines for a caller that stops sending its request or reading its answer.
//!
//! Each runs only while the frontend waits for the caller, so a slow transfer, a slow sandbox and a
//! quiet event stream never meet one.

mod http2;
mod socket;

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use tokio::time::{Instant, Sleep, sleep};
use towline_shared::units::show_duration;

pub(super) use self::http2::{Handed, Streams};
pub(super) use self::socket::Socket;

/// Times one wait after another. A caller that is never waited for costs no timer.
struct StallTimer {
    limit: Duration,
    timer: Option<Pin<Box<Sleep>>>,
    is_waiting: bool,
}

struct Sent {
    body: Body,
    stall: StallTimer,
}

/// Breaks a request's body off once none of it has come for `limit`.
pub(super) fn while_sent(body: Body, limit: Duration) -> Body {
    if body.is_end_stream() {
        return body;
    }
    let stall = StallTimer::new(limit);
    Body::new(Sent { body, stall })
}

impl StallTimer {
    fn new(limit: Duration) -> Self {
        Self {
            limit,
            timer: None,
            is_waiting: false,
        }
    }

    /// Passes `polled` on, or fails once it has been pending for the limit.
    fn watch<T>(&mut self, cx: &mut Context<'_>, polled: Poll<T>) -> Poll<io::Result<T>> {
        let was_waiting = std::mem::replace(&mut self.is_waiting, polled.is_pending());
        if polled.is_ready() {
            return polled.map(Ok);
        }
        let timer = self
            .timer
            .get_or_insert_with(|| Box::pin(sleep(self.limit)));
        if !was_waiting {
            timer.as_mut().reset(Instant::now() + self.limit);
        }
        ready!(timer.as_mut().poll(cx));
        let message = format!("the caller stalled for {}", show_duration(self.limit));
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, message)))
    }
}

impl http_body::Body for Sent {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        let frame = ready!(self.stall.watch(cx, polled));
        Poll::Ready(frame.unwrap_or_else(|stalled| Some(Err(axum::Error::new(stalled)))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
