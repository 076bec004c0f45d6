//! Serving HTTP/2, so that no route can tell it from HTTP/1.1.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, COOKIE, HOST};
use http::request::Parts;
use http::{HeaderValue, Method, Request};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, copy, sink};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use towline_shared::limits::{LINGER, MAX_HEAD_SIZE, MB};

use super::HttpServer;
use crate::serve::pending_connections;
use crate::serve::stalls::{Handed, Streams};

const MAX_STREAMS: u32 = 256;
/// What one upload may have in flight: 40 MB/s over a round trip of 50 ms.
const STREAM_WINDOW: u32 = 2 * MB as u32;
/// All that a connection can make the frontend hold. A few stalled uploads do not fill it.
const CONNECTION_WINDOW: u32 = 16 * STREAM_WINDOW;
const MAX_FRAME: u32 = 256 * 1024;
/// How long an idle client, which may not be reading, holds up a frontend that is stopping.
const LAST_CALL: Duration = Duration::from_millis(500);

/// Whether a request has ended since the last look. Each one under way holds a reference.
type Activity = Arc<AtomicBool>;

/// A request under way, until the last byte of its answer has been written.
#[derive(Clone)]
struct Busy(Activity);

/// Part of an answer, which may wait in the connection for a slow reader.
struct Unsent {
    data: Bytes,
    _busy: Busy,
}

/// A request's body. What is left unread is discarded for up to [`LINGER`], since some clients
/// lose an early answer if the stream is reset while they are sending.
struct Lingering(Option<Incoming>);

/// Answers requests until the peer leaves or goes idle, or the frontend stops and they have ended.
pub(super) async fn serve(
    server: Arc<HttpServer>,
    mut io: impl AsyncRead + AsyncWrite + Unpin,
    peer: SocketAddr,
) {
    let (stop, mut idle_limit) = (server.stop.child_token(), server.limits.header_timeout);
    let activity = Activity::default();
    let service = service_fn(|request| {
        pending_connections::establish();
        answer(server.clone(), request, peer, Busy(activity.clone()))
    });
    let result = {
        let connection = Builder::new(Streams(server.limits.stall_timeout))
            .max_concurrent_streams(MAX_STREAMS)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(MAX_FRAME)
            .max_header_list_size(MAX_HEAD_SIZE as u32)
            .serve_connection(TokioIo::new(&mut io), service);
        let mut connection = pin!(connection);
        let (mut is_closing, mut is_stopping) = (false, false);
        loop {
            tokio::select! {
                biased;
                result = &mut connection => break result,
                () = stop.cancelled(), if !is_stopping => (is_stopping, idle_limit) = (true, LAST_CALL),
                () = idle(&activity, idle_limit) => if is_closing {
                    return;
                },
            }
            connection.as_mut().graceful_shutdown();
            is_closing = true;
        }
    };
    match result {
        // Closing with window updates unread would reset the connection, and lose an answer's end.
        Ok(()) => drop(timeout(LINGER, copy(&mut io, &mut sink())).await),
        Err(error) => tracing::debug!(%error, "connection broke"),
    }
}

/// Returns after a whole `period` without a request.
async fn idle(activity: &Activity, period: Duration) {
    loop {
        sleep(period).await;
        if Arc::strong_count(activity) == 1 && !activity.swap(false, Relaxed) {
            return;
        }
    }
}

async fn answer(
    server: Arc<HttpServer>,
    request: Request<Incoming>,
    peer: SocketAddr,
    busy: Busy,
) -> Result<Response, Infallible> {
    let (mut head, body) = request.into_parts();
    as_in_http1(&mut head);
    let is_head = head.method == Method::HEAD;
    let request = Request::from_parts(head, Lingering(Some(body)));
    let (mut head, body) = server.answer(request, peer).await?.into_parts();
    // hyper does these two by itself only in HTTP/1.1, or only for a body that is not wrapped.
    if let Some(length) = body.size_hint().exact().filter(|&length| length > 0) {
        head.headers.entry(CONTENT_LENGTH).or_insert(length.into());
    }
    if is_head {
        return Ok(Response::from_parts(head, Body::empty()));
    }
    let body = body.map_frame(move |frame| {
        let _busy = busy.clone();
        frame.map_data(|data| Bytes::from_owner(Unsent { data, _busy }))
    });
    Ok(Response::from_parts(head, Body::new(Handed(body))))
}

/// RFC 9113, sections 8.2.3 and 8.3.1.
fn as_in_http1(head: &mut Parts) {
    let authority = head.uri.authority();
    if let Some(Ok(host)) = authority.map(|name| HeaderValue::try_from(name.as_str())) {
        head.headers.insert(HOST, host);
    }
    let cookies = head.headers.get_all(COOKIE).into_iter();
    let cookies: Vec<_> = cookies.map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::try_from(cookies.join(b"; ".as_slice()))
    {
        head.headers.insert(COOKIE, joined);
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl http_body::Body for Lingering {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(body) = &mut self.0 else {
            return Poll::Ready(None);
        };
        let frame = ready!(Pin::new(body).poll_frame(cx));
        self.0.take_if(|_| frame.is_none());
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let body = self.0.as_ref();
        body.map_or(SizeHint::with_exact(0), Incoming::size_hint)
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        let unread = self.0.take().filter(|body| !body.is_end_stream());
        if let (Some(mut body), Ok(runtime)) = (unread, Handle::try_current()) {
            runtime.spawn(async move {
                let discard = async { while let Some(Ok(_)) = body.frame().await {} };
                let _ = timeout(LINGER, discard).await;
            });
        }
    }
}
