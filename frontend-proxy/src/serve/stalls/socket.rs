//! A connection whose caller has stopped reading.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::StallTimer;
use crate::threads::Thread;

/// Fails a write that has been blocked for the limit.
pub(in crate::serve) struct Socket {
    /// `None` only after a move has failed.
    tcp: Option<TcpStream>,
    /// The one that hears when it is ready.
    thread: Thread,
    stall: StallTimer,
    /// Set once it is a WebSocket, which may be held up for as long as someone looks at a pager.
    exempt: Arc<AtomicBool>,
}

impl Socket {
    pub(in crate::serve) fn new(tcp: TcpStream, limit: Duration) -> Self {
        Self {
            tcp: Some(tcp),
            thread: Thread::current(),
            stall: StallTimer::new(limit),
            exempt: Arc::default(),
        }
    }

    pub(in crate::serve) fn exemption(&self) -> Arc<AtomicBool> {
        self.exempt.clone()
    }

    /// It follows its task to another thread.
    fn tcp(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        if self.thread != Thread::current() {
            self.thread = Thread::current();
            self.tcp = self
                .tcp
                .take()
                .map(|tcp| self.thread.adopt(tcp))
                .transpose()?;
        }
        let tcp = self.tcp.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        Ok(Pin::new(tcp))
    }

    fn watch(
        &mut self,
        cx: &mut Context<'_>,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        match self.exempt.load(Relaxed) {
            true => written,
            false => self.stall.watch(cx, written).map(Result::flatten),
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.tcp()?.poll_read(cx, buf)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = self.tcp()?.poll_write(cx, buf);
        self.watch(cx, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = self.tcp()?.poll_write_vectored(cx, bufs);
        self.watch(cx, written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.tcp()?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.tcp()?.poll_shutdown(cx)
    }
}
