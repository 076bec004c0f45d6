//! One stream of a tunnel, as a socket for hyper.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};

use super::mux::Mux;
use super::queue::Queue;

/// A stream that ends only by being dropped, which resets it.
///
/// It is never half-closed. A reset and a lost tunnel both read as a plain end of input, so whatever
/// runs on a stream must mark its own end, as HTTP does.
pub struct Stream {
    id: u32,
    mux: Arc<Mutex<Mux>>,
    /// The rest of the last chunk.
    unread: Bytes,
    /// That chunk's whole size.
    chunk_size: usize,
}

impl Stream {
    pub(super) fn new(id: u32, mux: Arc<Mutex<Mux>>) -> Self {
        Self {
            id,
            mux,
            unread: Bytes::new(),
            chunk_size: 0,
        }
    }

    /// Whether it was reset or its tunnel has ended, even if bytes are left to read.
    pub fn is_closed(&self) -> bool {
        self.mux.lock().is_reset(self.id)
    }

    /// Writes by moving chunks out of `pieces`, with no copy.
    pub(super) fn poll_move(
        &mut self,
        cx: &mut Context<'_>,
        pieces: &mut Queue,
    ) -> Poll<io::Result<usize>> {
        self.mux.lock().poll_write(self.id, cx, |queue, room| {
            let count = room.min(pieces.len());
            queue.extend(pieces.drain(count));
            count
        })
    }

    /// Takes `count` of the buffered bytes. A part keeps its whole chunk alive, which no window counts,
    /// so one that is not nearly all of it is copied.
    pub(super) fn split_unread(&mut self, count: usize) -> Bytes {
        let part = match count >= self.chunk_size - self.chunk_size / 16 {
            true => self.unread.slice(..count),
            false => Bytes::copy_from_slice(&self.unread[..count]),
        };
        Pin::new(self).consume(count);
        part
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
            match self.as_mut().poll_fill_buf(cx)? {
                Poll::Ready(bytes @ [_, ..]) => {
                    let count = bytes.len().min(buf.remaining());
                    buf.put_slice(&bytes[..count]);
                    self.as_mut().consume(count);
                }
                Poll::Pending if buf.filled().len() == before => return Poll::Pending,
                _ => break,
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncBufRead for Stream {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        if this.unread.is_empty() {
            this.unread = ready!(this.mux.lock().poll_read(this.id, cx)).unwrap_or_default();
            this.chunk_size = this.unread.len();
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
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let add = |queue: &mut Queue, room| queue.push_copy(bufs, room);
        self.mux.lock().poll_write(self.id, cx, add)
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

impl Drop for Stream {
    fn drop(&mut self) {
        self.mux.lock().close(self.id);
    }
}
