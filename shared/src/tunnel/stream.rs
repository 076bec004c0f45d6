//! One stream of a tunnel, as a socket for hyper.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::{AsyncWrite as _, StreamExt};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};

use super::pace::{Pacer, Ticket};
use super::small_frames::{SmallFrames, StreamCount};

/// Pieces are joined into one frame up to this size, such as a head and a small body.
const JOIN_SIZE: usize = 8 * 1024;

/// A stream that ends only by being dropped, which resets it.
///
/// It is never half-closed: yamux tells the peer nothing when such a stream is dropped, so it would
/// stay open there. A reset and a lost tunnel both read as a plain end of input, so whatever runs
/// on a stream must mark its own end, as HTTP does.
pub struct Stream {
    inner: yamux::Stream,
    /// The rest of the last frame. yamux's own `read` wants its buffer zeroed first.
    unread: Bytes,
    pacer: Arc<Pacer>,
    ticket: Ticket,
    count: Option<StreamCount>,
}

impl Stream {
    pub(super) fn new(inner: yamux::Stream, pacer: Arc<Pacer>) -> Self {
        Self {
            inner,
            unread: Bytes::new(),
            pacer,
            ticket: Ticket::default(),
            count: None,
        }
    }

    pub(super) fn counted_in(mut self, small_frames: &SmallFrames) -> Self {
        self.count = Some(small_frames.open(self.inner.id().val()));
        self
    }

    pub(super) fn in_background(mut self) -> Self {
        self.ticket.is_background = true;
        self
    }

    /// Whether it was reset or its tunnel has ended, even if bytes are left to read.
    pub fn is_closed(&self) -> bool {
        self.inner.is_closed()
    }

    fn receive(&mut self, frame: yamux::Packet) {
        self.unread = Bytes::from_owner(frame);
        if let Some(count) = &self.count {
            count.note_read(self.unread.len());
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        while buf.remaining() > 0 {
            if self.unread.is_empty() {
                let has_data = buf.filled().len() > before;
                match self.inner.poll_next_unpin(cx) {
                    Poll::Ready(Some(Ok(frame))) => self.receive(frame),
                    Poll::Ready(Some(Err(error))) if !has_data => return Poll::Ready(Err(error)),
                    Poll::Pending if !has_data => return Poll::Pending,
                    _ => break,
                }
            }
            let count = self.unread.len().min(buf.remaining());
            buf.put_slice(&self.unread[..count]);
            self.as_mut().consume(count);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncBufRead for Stream {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        while this.unread.is_empty() {
            match ready!(this.inner.poll_next_unpin(cx)) {
                Some(frame) => this.receive(frame?),
                None => break,
            }
        }
        Poll::Ready(Ok(&this.unread))
    }

    fn consume(mut self: Pin<&mut Self>, count: usize) {
        self.unread.advance(count);
        if self.unread.is_empty() {
            self.unread = Bytes::new();
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self {
            inner,
            pacer,
            ticket,
            ..
        } = &mut *self;
        let admitted = ready!(pacer.poll_admit(cx, buf.len(), ticket));
        let written = ready!(Pin::new(inner).poll_write(cx, &buf[..admitted]));
        let written = written.inspect(|&count| pacer.note_written(count, ticket));
        Poll::Ready(written.map_err(|_| io::ErrorKind::BrokenPipe.into()))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut total = 0;
        let small = bufs.iter().take_while(|buf| {
            total += buf.len();
            total <= JOIN_SIZE
        });
        let small: Vec<&[u8]> = small.map(|buf| &**buf).collect();
        match (&small[..], bufs) {
            ([] | [_], [first, ..]) => self.poll_write(cx, first),
            _ => self.poll_write(cx, &small.concat()),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// What was written is already the driver's to send, and goes out even if the stream is dropped.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
