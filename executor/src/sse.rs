//! Server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures_util::{Stream, StreamExt};

/// An answer that sends `events`, and a comment after each `quiet` so that proxies keep it.
pub(crate) fn respond(
    events: impl Stream<Item = Event> + Send + 'static,
    quiet: Duration,
) -> Response {
    let events = Sse::new(events.map(Ok::<_, Infallible>));
    events
        .keep_alive(KeepAlive::new().interval(quiet))
        .into_response()
}
