//! An HTTP/2 stream whose caller grants it no more window.
//!
//! The connection stays writable, and hyper just stops asking for the answer's body. So the body
//! notes when it last gave something, and the stream's task is ended from outside.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use http_body::{Body, Frame, SizeHint};
use tokio::time::{Instant, sleep};

tokio::task_local! {
    /// `None` while it is the answer that is being waited for.
    static HANDED: Cell<Option<Instant>>;
}

/// Runs each stream, and resets one that has taken nothing for this long.
#[derive(Clone, Copy)]
pub(in crate::serve) struct Streams(pub(in crate::serve) Duration);

/// The body of an answer on one of [`Streams`].
pub(in crate::serve) struct Handed<B>(pub(in crate::serve) B);

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let limit = self.0;
        tokio::spawn(HANDED.scope(Cell::new(None), async move {
            tokio::select! {
                biased;
                _ = stream => {}
                () = overdue(limit) => {}
            }
        }));
    }
}

async fn overdue(limit: Duration) {
    let waited = || HANDED.with(Cell::get).map(|since| since.elapsed());
    while let Some(left) = limit.checked_sub(waited().unwrap_or_default()) {
        sleep(left).await;
    }
}

impl<B: Body + Unpin> Body for Handed<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let polled = Pin::new(&mut self.0).poll_frame(cx);
        let _ = HANDED.try_with(|handed| handed.set(polled.is_ready().then(Instant::now)));
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
