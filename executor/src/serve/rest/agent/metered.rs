//! A WebSocket's messages on the same budget as bodies.

use std::io::{self, Cursor};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Sleep, sleep};
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;

use crate::agent::{Budget, FREE, Held};

/// A WebSocket's connection. A message's size is unknown until it is whole, so reading past [`FREE`]
/// of one waits for all of the room. No read passes the end of a frame, so between messages its
/// reader holds nothing, and can be replaced.
pub(super) struct Metered<T> {
    io: T,
    budget: Budget,
    taken: u64,
    waiting: Option<BoxFuture<'static, Option<OwnedSemaphorePermit>>>,
    share: Option<OwnedSemaphorePermit>,
    silence: Option<Pin<Box<Sleep>>>,
    /// What has come of the next frame's header, or how much is left of a frame's payload.
    header: Vec<u8>,
    payload_left: u64,
}

impl<T> Metered<T> {
    pub(super) fn new(io: T, budget: Budget) -> Self {
        Self {
            io,
            budget,
            taken: 0,
            waiting: None,
            share: None,
            silence: None,
            header: Vec::new(),
            payload_left: 0,
        }
    }

    /// Whether the message that is being read is one that needs a share.
    pub(super) fn is_large(&self) -> bool {
        self.taken > FREE
    }

    /// Leaves a control frame out of the count. It may come in the middle of a message.
    pub(super) fn overlook(&mut self, payload: usize) {
        const HEADER: u64 = 6;
        self.taken = self.taken.saturating_sub(HEADER + payload as u64);
        if !self.is_large() {
            (self.waiting, self.share) = (None, None);
        }
    }

    /// How long its client may stall. There is no limit unless others could be waiting for its share.
    pub(super) fn idle_timeout(&self) -> Duration {
        match self.is_large() {
            true => self.budget.idle_timeout,
            false => Duration::MAX,
        }
    }

    /// Hands what was read so far, which was `message`, its share. The next message starts afresh.
    pub(super) fn settle(&mut self, message: Bytes) -> Held {
        (self.taken, self.waiting) = (0, None);
        Held::new(message, self.share.take())
    }

    /// The connection, for input that will not be kept.
    pub(super) fn into_inner(self) -> T {
        self.io
    }

    fn follow(&mut self, read: &[u8]) -> io::Result<()> {
        self.taken += read.len() as u64;
        if self.payload_left > 0 {
            self.payload_left -= read.len() as u64;
            return Ok(());
        }
        self.header.extend_from_slice(read);
        let parsed =
            FrameHeader::parse(&mut Cursor::new(&self.header)).map_err(io::Error::other)?;
        if let Some((_, length)) = parsed {
            self.header.clear();
            self.payload_left = length;
        }
        Ok(())
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Metered<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.is_large() && this.share.is_none() {
            let waiting = this
                .waiting
                .get_or_insert_with(|| Box::pin(this.budget.clone().take_all()));
            this.share = ready!(waiting.as_mut().poll(cx));
            this.waiting = None;
        }
        let most = this.payload_left.max(1).min(buf.remaining() as u64);
        let mut part = ReadBuf::new(buf.initialize_unfilled_to(most as usize));
        if Pin::new(&mut this.io)
            .poll_read(cx, &mut part)?
            .is_pending()
        {
            if this.share.is_none() {
                return Poll::Pending;
            }
            let idle_timeout = this.budget.idle_timeout;
            let silence = this
                .silence
                .get_or_insert_with(|| Box::pin(sleep(idle_timeout)));
            return silence.as_mut().poll(cx).map(|()| Err(this.budget.stall()));
        }
        this.silence = None;
        this.follow(part.filled())?;
        let count = part.filled().len();
        buf.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Metered<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
