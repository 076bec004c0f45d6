//! Keeping what comes from a port within the budget.
//!
//! For a caller that has stopped reading, hyper holds two pieces on the port's side, and queues more
//! on the tunnel's.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::Body;
use futures_util::stream::try_unfold;
use http_body::Body as _;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, Take};
use tokio::net::TcpStream;
use towline_shared::limits::MAX_HEAD_SIZE;

use crate::chunks::{self, Allowance, Room};

/// hyper doubles its buffer after a read that fills it, and each piece keeps its whole buffer.
const SMALL_READ: usize = 8 * 1024 - 1;

/// For two pieces, each as long as a head can be.
const ROOM: usize = 2 * MAX_HEAD_SIZE;

/// An answer's body, whose next piece waits until there is room to queue it.
pub(super) fn body(body: Incoming) -> Body {
    let most = body.size_hint().upper();
    if most.is_some_and(|size| size <= chunks::SMALL as u64) {
        return Body::new(body);
    }
    let frames = try_unfold((body, Allowance::new()), async |(mut body, allowance)| {
        let Some(mut frame) = body.frame().await.transpose()? else {
            return hyper::Result::Ok(None);
        };
        if let Some(data) = frame.data_mut() {
            let room = allowance.room(data.len()).await;
            *data = room.fill(std::mem::take(data));
        }
        Ok(Some((frame, (body, allowance))))
    });
    Body::new(StreamBody::new(frames))
}

/// A connection that is read in large pieces only while the budget has room for them.
pub(super) struct Metered {
    tcp: Take<TcpStream>,
    /// Held from a read that was full until one that finds nothing.
    room: Option<Room>,
}

impl Metered {
    pub(super) fn new(tcp: TcpStream) -> Self {
        Self {
            tcp: tcp.take(0),
            room: None,
        }
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let limit = self.room.as_ref().map_or(SMALL_READ, |_| MAX_HEAD_SIZE);
        self.tcp.set_limit(limit as u64);
        let polled = Pin::new(&mut self.tcp).poll_read(cx, buf);
        if polled.is_pending() {
            self.room = None;
        } else if self.room.is_none() && self.tcp.limit() == 0 {
            self.room = Room::try_large(ROOM);
        }
        polled
    }
}

impl AsyncWrite for Metered {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(self.tcp.get_mut()).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(self.tcp.get_mut()).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.tcp.get_mut()).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.tcp.get_mut()).poll_shutdown(cx)
    }
}
