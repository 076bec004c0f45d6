//! A bound on what small frames from an executor cost the frontend.
//!
//! A window counts bytes, but yamux gives each frame an allocation and a place in a queue, some 100
//! bytes in all. A window of one-byte frames on a stalled stream would cost 25 MB. So the frames'
//! headers are followed as they arrive, and the connection is not read while a stream has too many
//! such crumbs unread. A reader that is only behind catches up. If it is stalled, the tunnel falls
//! silent and is dropped.

use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A frame with less data is a crumb. yamux keeps nothing of an empty one.
pub(super) const CRUMB: usize = 512;

/// For each stream. An executor trickles only on tethers, whose streams are always being read.
const MAX_UNREAD: u32 = 1024;

/// Frames after which other tasks get a turn. tokio counts only system calls, and one of those can
/// bring 8,000 frames.
const TURN: u32 = 1024;

/// Version, type, flags, stream ID and length, by yamux's specification.
const HEADER_SIZE: usize = 12;
const DATA: u8 = 0;

/// One tunnel's count.
#[derive(Debug, Clone, Default)]
pub(super) struct Crumbs(Arc<Mutex<Counts>>);

#[derive(Debug, Default)]
struct Counts {
    unread: HashMap<u32, u32>,
    newest_stream: u32,
    /// The streams that have [`MAX_UNREAD`] or more.
    full: usize,
    reader: Option<Waker>,
}

/// One stream's part in the count, until it is dropped.
#[derive(Debug)]
pub(super) struct Account {
    crumbs: Crumbs,
    stream: u32,
}

/// The connection, with its incoming frames counted.
pub(super) struct Counted<T> {
    io: T,
    crumbs: Crumbs,
    header: [u8; HEADER_SIZE],
    filled: usize,
    data_left: usize,
    frames: u32,
    /// Whether a stream was full at the last look.
    is_held: bool,
}

/// For one who passes an executor's stream on, over a connection that other executors' streams share.
/// Their crumbs are rationed, so that no stream there is ever full.
pub struct Ration(usize);

impl Ration {
    /// The bytes that earn a crumb.
    const PRICE: usize = 16 * 1024;
    const MOST: usize = MAX_UNREAD as usize / 2 * Self::PRICE;

    /// What such a connection's windows may grow by. A whole window earns less than [`Self::MOST`].
    pub(super) const GROWTH: usize = Self::MOST / 2;

    pub fn full() -> Self {
        Self(Self::MOST)
    }

    /// Counts a frame that was sent. `None` means that no more may be.
    pub fn spend(&mut self, size: usize) -> Option<()> {
        self.0 = match size {
            ..CRUMB => self.0.checked_sub(Self::PRICE)?,
            _ => Self::MOST.min(self.0 + size),
        };
        Some(())
    }
}

impl Crumbs {
    pub(super) fn count<T>(&self, io: T) -> Counted<T> {
        Counted {
            io,
            crumbs: self.clone(),
            header: [0; HEADER_SIZE],
            filled: 0,
            data_left: 0,
            frames: 0,
            is_held: false,
        }
    }

    /// For each new stream, before the connection is read again.
    pub(super) fn open(&self, stream: u32) -> Account {
        let mut counts = self.0.lock();
        counts.unread.insert(stream, 0);
        counts.newest_stream = stream;
        let crumbs = self.clone();
        Account { crumbs, stream }
    }
}

impl Counts {
    /// Whether any stream is now full.
    fn arrive(&mut self, stream: u32) -> io::Result<bool> {
        // It could wait in the backlog, uncounted, until there is such a stream.
        if stream > self.newest_stream {
            return Err(io::Error::other("the executor opened a stream"));
        }
        if let Some(unread) = self.unread.get_mut(&stream) {
            *unread += 1;
            self.full += usize::from(*unread == MAX_UNREAD);
        }
        Ok(self.full > 0)
    }

    fn relieve(&mut self) {
        self.full -= 1;
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

impl Account {
    /// The stream has taken a frame of `size` bytes from yamux.
    pub(super) fn took(&self, size: usize) {
        if size >= CRUMB {
            return;
        }
        let mut counts = self.crumbs.0.lock();
        if let Some(unread @ 1..) = counts.unread.get_mut(&self.stream) {
            *unread -= 1;
            if *unread == MAX_UNREAD - 1 {
                counts.relieve();
            }
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let mut counts = self.crumbs.0.lock();
        if counts.unread.remove(&self.stream) >= Some(MAX_UNREAD) {
            counts.relieve();
        }
    }
}

impl<T> Counted<T> {
    fn follow(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        loop {
            let skipped = self.data_left.min(bytes.len());
            self.data_left -= skipped;
            bytes = &bytes[skipped..];
            let count = bytes.len().min(HEADER_SIZE - self.filled);
            self.header[self.filled..][..count].copy_from_slice(&bytes[..count]);
            self.filled += count;
            bytes = &bytes[count..];
            if self.filled < HEADER_SIZE {
                return Ok(());
            }
            self.filled = 0;
            self.frames += 1;
            if let [_, DATA, _, _, a, b, c, d, length @ ..] = self.header {
                self.data_left = u32::from_be_bytes(length) as usize;
                if (1..CRUMB).contains(&self.data_left) {
                    let stream = u32::from_be_bytes([a, b, c, d]);
                    self.is_held = self.crumbs.0.lock().arrive(stream)?;
                }
            }
        }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Counted<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.is_held {
            let mut counts = this.crumbs.0.lock();
            if counts.full > 0 {
                counts.reader = Some(cx.waker().clone());
                return Poll::Pending;
            }
            this.is_held = false;
        }
        if this.frames >= TURN {
            this.frames = 0;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let before = buf.filled().len();
        ready!(Pin::new(&mut this.io).poll_read(cx, buf))?;
        Poll::Ready(this.follow(&buf.filled()[before..]))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Counted<T> {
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

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
