//! What a tether's frames travel on.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, BufReader};
use tokio_util::io::poll_write_buf;

use crate::tunnel::Stream;
use crate::tunnel::queue::Queue;

/// Any connection will do. A tunnel's [`Stream`] saves a copy of each byte at each end.
pub trait Conduit: AsyncBufRead + AsyncWrite + Unpin + Sized {
    /// Takes the first `count` of the bytes that `poll_fill_buf` gives.
    fn take_buffered(&mut self, count: usize) -> Bytes;

    /// Writes some of `frames`, and takes that out of them.
    fn poll_send(&mut self, cx: &mut Context<'_>, frames: &mut Queue) -> Poll<io::Result<usize>> {
        poll_write_buf(Pin::new(self), cx, frames)
    }
}

impl Conduit for Stream {
    fn take_buffered(&mut self, count: usize) -> Bytes {
        self.split_unread(count)
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, frames: &mut Queue) -> Poll<io::Result<usize>> {
        self.poll_move(cx, frames)
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> Conduit for BufReader<T> {
    fn take_buffered(&mut self, count: usize) -> Bytes {
        let taken = Bytes::copy_from_slice(&self.buffer()[..count]);
        Pin::new(self).consume(count);
        taken
    }
}
