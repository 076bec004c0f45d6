//! The connection under TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::Instant;
use tokio_util::either::Either;
use tokio_util::io::poll_read_buf;

/// rustls asks for one record at most, which would be a system call for every few kilobytes.
const READ_SIZE: usize = 256 * 1024;

/// Reads in large batches, and holds no buffer while the peer is quiet.
pub struct Socket {
    stream: Either<TcpStream, UnixStream>,
    unread: BytesMut,
    pulse: Pulse,
}

impl Socket {
    pub fn new(tcp: TcpStream) -> io::Result<Self> {
        tcp.set_nodelay(true)?;
        Ok(Self::on(Either::Left(tcp)))
    }

    pub fn unix(stream: UnixStream) -> Self {
        Self::on(Either::Right(stream))
    }

    fn on(stream: Either<TcpStream, UnixStream>) -> Self {
        Self {
            stream,
            unread: BytesMut::new(),
            pulse: Pulse::new(),
        }
    }

    pub fn pulse(&self) -> Pulse {
        self.pulse.clone()
    }
}

/// When a byte last came from the peer. It is taken below TLS, so that part of a record on a slow
/// link counts too.
#[derive(Debug, Clone)]
pub struct Pulse(Arc<Mutex<Instant>>);

impl Pulse {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub(super) fn beat(&self) {
        *self.0.lock() = Instant::now();
    }

    pub fn last(&self) -> Instant {
        *self.0.lock()
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self {
            stream,
            unread,
            pulse,
        } = self.get_mut();
        if unread.is_empty() {
            let mut batch = std::mem::take(unread);
            ready!(match stream {
                Either::Left(tcp) => tcp.poll_read_ready(cx),
                Either::Right(unix) => unix.poll_read_ready(cx),
            })?;
            batch.reserve(READ_SIZE);
            ready!(poll_read_buf(Pin::new(stream), cx, &mut batch))?;
            *unread = batch;
            pulse.beat();
        }
        let count = unread.len().min(buf.remaining());
        buf.put_slice(&unread[..count]);
        unread.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
