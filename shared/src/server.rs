//! Serving HTTP/1.1 on one connection: a caller's socket in the frontend, a stream in the executor.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::TryFutureExt;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};
use tokio_util::sync::CancellationToken;

use crate::limits::{LINGER, MAX_HEAD_SIZE};

/// How much a connection reads at once, and how much of an answer it takes before it writes.
#[derive(Debug, Clone, Copy)]
pub enum Buffer {
    /// As little as a head allows, where memory is scarce.
    Small = MAX_HEAD_SIZE as isize,
    Large = 4 * MAX_HEAD_SIZE as isize,
}

/// Answers requests on `io` until the peer leaves, or until `stop` and the end of the request under
/// way. With `head_timeout`, a peer that takes longer to send the next request's head is dropped.
pub async fn serve<S, B>(
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    service: S,
    buffer: Buffer,
    head_timeout: Option<Duration>,
    stop: &CancellationToken,
) where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible>,
    B: http_body::Body<Error: Into<axum::BoxError>> + 'static,
{
    let upgraded = Arc::new(AtomicBool::new(false));
    let io = Lingering {
        io,
        deadline: None,
        stop: stop.clone(),
        upgraded: upgraded.clone(),
    };
    let upgraded = &upgraded;
    let service = service_fn(move |request| {
        let is_connect = Request::method(&request) == Method::CONNECT;
        service.call(request).inspect_ok(move |response| {
            let status = response.status();
            let is_tunnel = is_connect && status.is_success();
            upgraded.store(
                status == StatusCode::SWITCHING_PROTOCOLS || is_tunnel,
                Relaxed,
            );
        })
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(head_timeout)
        .max_header_size(MAX_HEAD_SIZE)
        .max_buf_size(buffer as usize)
        .serve_connection(TokioIo::new(io), service)
        .with_upgrades();
    let mut connection = pin!(connection);
    // A token of its own, since a waiter locks its token each time that it is polled.
    let stop = stop.child_token();
    let result = tokio::select! {
        biased;
        result = &mut connection => result,
        () = stop.cancelled() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = result {
        tracing::debug!(%error, "connection broke");
    }
}

/// Discards the peer's input after shutdown, until it closes too or [`LINGER`] has passed.
///
/// Closing with input unread resets the connection, and a client that is still sending its body
/// then sees a broken pipe in place of the refusal that was sent to it.
struct Lingering<T> {
    io: T,
    deadline: Option<Pin<Box<Sleep>>>,
    stop: CancellationToken,
    /// After an upgrade, a shutdown closes only this end's direction.
    upgraded: Arc<AtomicBool>,
}

impl<T: AsyncRead + Unpin> AsyncRead for Lingering<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buf)
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Lingering<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self {
            io,
            deadline,
            stop,
            upgraded,
        } = self.get_mut();
        if upgraded.load(Relaxed) {
            return Pin::new(io).poll_shutdown(cx);
        }
        if deadline.is_none() {
            ready!(Pin::new(&mut *io).poll_shutdown(cx))?;
        }
        // An idle client may never close, and must not hold up a daemon that is stopping.
        let limit = if stop.is_cancelled() {
            Duration::ZERO
        } else {
            LINGER
        };
        let deadline = deadline.get_or_insert_with(|| Box::pin(sleep(limit)));
        let mut scratch = Vec::with_capacity(64 * 1024);
        while deadline.as_mut().poll(cx).is_pending() {
            let mut discarded = ReadBuf::uninit(scratch.spare_capacity_mut());
            let read = ready!(Pin::new(&mut *io).poll_read(cx, &mut discarded));
            if read.is_err() || discarded.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}
