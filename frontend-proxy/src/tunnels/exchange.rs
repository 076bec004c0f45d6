//! One request and its answer on a tunnel's stream.
//!
//! The stream's HTTP connection has no task of its own. Whoever waits for the answer, or reads its
//! body, drives it. That saves two wake-ups a request, and dropping either resets the stream.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};

use axum::body::Body;
use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use http_body::{Body as _, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use towline_shared::limits::MAX_HEAD_SIZE;
use towline_shared::tunnel::tether::Tether;
use towline_shared::websocket::Raw;

use super::activity::Busy;
use super::{Opened, Permit, Tunnel};

/// A stream that has moved more than this at once may have grown its window and its buffers, and
/// would keep them. It is not used again.
const MAX_KEPT_TRANSFER: u64 = 64 * 1024;

/// What the client reads at once, and takes of a request before it writes.
const BUFFER_SIZE: usize = 2 * MAX_HEAD_SIZE;

/// A stream with an HTTP client on it.
pub(super) struct HttpStream {
    sender: SendRequest<Body>,
    /// `None` once it has ended.
    connection: Option<Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>>,
    /// A tether's part in the tunnel's activity, which rests while the tether is kept.
    pub(super) busy: Weak<Busy>,
}

/// A stream that is held for one request and its answer.
pub(crate) struct BorrowedStream {
    http: HttpStream,
    /// Where the stream goes back to, unless it is used once.
    home: Option<(Arc<Tunnel>, Shelf)>,
    /// A tether's is held by its carrier.
    permit: Option<Permit>,
}

/// Which of a tunnel's kept streams one belongs with.
#[derive(Clone, Copy)]
pub(crate) enum Shelf {
    Streams,
    Tethers,
}

/// The body of an executor's answer. Read to its end, it gives the stream back to the tunnel.
pub(crate) struct ExecutorBody {
    body: Incoming,
    borrowed: Option<BorrowedStream>,
    moved: u64,
    finished: bool,
}

impl HttpStream {
    pub(super) async fn new(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Option<Self> {
        let handshake = http1::Builder::new()
            .max_header_size(MAX_HEAD_SIZE)
            .max_buf_size(BUFFER_SIZE)
            .handshake(TokioIo::new(stream));
        let (sender, connection) = handshake.await.ok()?;
        Self {
            sender,
            connection: Some(Box::pin(connection.with_upgrades())),
            busy: Weak::new(),
        }
        .if_ready()
    }

    /// Itself, if it can take a request now. An executor may have reset it, or sent something
    /// unasked, while no one was looking.
    pub(super) fn if_ready(mut self) -> Option<Self> {
        self.drive(&mut Context::from_waker(Waker::noop()));
        (self.connection.is_some() && self.sender.is_ready()).then_some(self)
    }

    /// Errors reach the request or its body, so only the end matters here.
    fn drive(&mut self, cx: &mut Context<'_>) {
        self.connection
            .take_if(|connection| connection.poll_unpin(cx).is_ready());
    }
}

impl BorrowedStream {
    pub(super) fn new(http: HttpStream, permit: Option<Permit>) -> Self {
        Self {
            http,
            home: None,
            permit,
        }
    }

    pub(crate) async fn once(Opened { stream, permit, .. }: Opened) -> Option<Self> {
        Some(Self::new(HttpStream::new(stream).await?, Some(permit)))
    }

    pub(crate) async fn on(tether: Tether, busy: Weak<Busy>) -> Option<Self> {
        let http = HttpStream::new(tether).await?;
        Some(Self::new(HttpStream { busy, ..http }, None))
    }

    pub(crate) fn kept_in(mut self, tunnel: Arc<Tunnel>, shelf: Shelf) -> Self {
        self.home = Some((tunnel, shelf));
        self
    }

    pub(crate) async fn send(
        mut self,
        request: Request<Body>,
    ) -> hyper::Result<Response<ExecutorBody>> {
        // An executor that leaves a body unread ends the stream's HTTP without a word, so a stream
        // that has carried one is not used again either.
        let moved = if request.body().is_end_stream() {
            0
        } else {
            u64::MAX
        };
        let mut response = pin!(self.http.sender.send_request(request));
        let response = poll_fn(|cx| {
            self.http.drive(cx);
            response.as_mut().poll(cx)
        });
        let response = response.await?;
        Ok(response.map(|body| ExecutorBody {
            body,
            borrowed: Some(self),
            moved,
            finished: false,
        }))
    }
}

/// The tether under an answer of 101.
pub(crate) async fn upgraded(mut answer: Response<ExecutorBody>) -> hyper::Result<Raw> {
    let mut upgrade = hyper::upgrade::on(&mut answer);
    let mut borrowed = answer.body_mut().borrowed.take();
    let upgrade = poll_fn(|cx| {
        if let Some(borrowed) = &mut borrowed {
            borrowed.http.drive(cx);
        }
        upgrade.poll_unpin(cx)
    });
    upgrade.await.map(TokioIo::new)
}

impl http_body::Body for ExecutorBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let mut polled = Pin::new(&mut self.body).poll_frame(cx);
        if let (Poll::Pending, Some(borrowed)) = (&polled, &mut self.borrowed) {
            borrowed.http.drive(cx);
            polled = Pin::new(&mut self.body).poll_frame(cx);
        }
        let frame = ready!(polled);
        match &frame {
            Some(Ok(frame)) => {
                let size = frame.data_ref().map_or(0, Bytes::len);
                self.moved = self.moved.saturating_add(size as u64);
            }
            Some(Err(_)) => self.borrowed = None,
            None => self.finished = true,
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

impl Drop for ExecutorBody {
    fn drop(&mut self) {
        let reusable =
            (self.finished || self.body.is_end_stream()) && self.moved <= MAX_KEPT_TRANSFER;
        if let Some(BorrowedStream {
            http,
            home: Some((tunnel, shelf)),
            permit,
        }) = self.borrowed.take().filter(|_| reusable)
        {
            if let Some(http) = http.if_ready() {
                tunnel.keep(http, shelf);
            }
            // Only now, so that the next in line finds the stream that was kept.
            drop(permit);
        }
    }
}
