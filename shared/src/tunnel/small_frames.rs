//! A bound on what small frames from an executor cost the frontend.
//!
//! A window counts bytes, but yamux gives each frame an allocation and a place in a queue, some 100
//! bytes in all. A window of one-byte frames on a stalled stream would cost 25 MB. So the frames'
//! headers are followed as they arrive, and the connection is not read while a stream has too many
//! small frames unread. A reader that is only behind catches up. If it is stalled, the tunnel falls
//! silent and is dropped.

use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A frame with less data than this is small. Empty ones are not counted, since yamux drops them.
pub(super) const SMALL_FRAME: usize = 512;

/// The small frames that one stream may have unread. An executor sends many only on tethers, whose
/// streams are always being read.
const MAX_UNREAD: u32 = 1024;

/// Frames after which other tasks get a turn. tokio counts only system calls, and one of those can
/// bring 8,000 frames.
const YIELD_AFTER: u32 = 1024;

/// Version, type, flags, stream ID and length, by yamux's specification.
const HEADER_SIZE: usize = 12;
const DATA: u8 = 0;

/// How many small frames each of a tunnel's streams has unread.
#[derive(Debug, Clone, Default)]
pub(super) struct SmallFrames(Arc<Mutex<Counts>>);

#[derive(Debug, Default)]
struct Counts {
    unread: HashMap<u32, u32>,
    newest_stream: u32,
    /// The streams that have [`MAX_UNREAD`] or more.
    full: usize,
    reader: Option<Waker>,
}

/// One stream's entry in [`SmallFrames`]. Dropping it removes the entry.
#[derive(Debug)]
pub(super) struct StreamCount {
    small_frames: SmallFrames,
    stream: u32,
}

/// The connection, with its incoming frames counted.
pub(super) struct Counted<T> {
    io: T,
    small_frames: SmallFrames,
    header: [u8; HEADER_SIZE],
    filled: usize,
    data_left: usize,
    frames: u32,
    /// Whether a stream was full when the last small frame arrived.
    is_paused: bool,
}

/// Limits the small frames that a node relays from an executor's stream to another node.
///
/// Other executors' streams share that connection, and one full stream would stop it for all of them.
/// So each small frame spends from this budget, and each larger one adds its size to it.
pub struct SmallFrameBudget(usize);

impl SmallFrameBudget {
    /// What one small frame spends: this many bytes in larger frames pay for it.
    const COST: usize = 16 * 1024;
    const MAX: usize = MAX_UNREAD as usize / 2 * Self::COST;

    /// What such a connection's windows may grow by. A whole window then adds less than [`Self::MAX`]
    /// to the budget, so a stalled stream stays below [`MAX_UNREAD`].
    pub(super) const GROWTH: usize = Self::MAX / 2;

    pub fn full() -> Self {
        Self(Self::MAX)
    }

    /// Counts a frame that was sent. `None` means that the budget is spent, and the stream must end.
    pub fn spend(&mut self, size: usize) -> Option<()> {
        self.0 = match size {
            ..SMALL_FRAME => self.0.checked_sub(Self::COST)?,
            _ => Self::MAX.min(self.0 + size),
        };
        Some(())
    }
}

impl SmallFrames {
    pub(super) fn count<T>(&self, io: T) -> Counted<T> {
        Counted {
            io,
            small_frames: self.clone(),
            header: [0; HEADER_SIZE],
            filled: 0,
            data_left: 0,
            frames: 0,
            is_paused: false,
        }
    }

    /// Must be called for each new stream before the connection is read again.
    pub(super) fn open(&self, stream: u32) -> StreamCount {
        let mut counts = self.0.lock();
        counts.unread.insert(stream, 0);
        counts.newest_stream = stream;
        let small_frames = self.clone();
        StreamCount {
            small_frames,
            stream,
        }
    }
}

impl Counts {
    /// Whether any stream is now full.
    fn note_arrival(&mut self, stream: u32) -> io::Result<bool> {
        // A frame for a stream that is not open yet could wait, uncounted, in `Link`'s backlog until it is.
        if stream > self.newest_stream {
            return Err(io::Error::other("the executor opened a stream"));
        }
        if let Some(unread) = self.unread.get_mut(&stream) {
            *unread += 1;
            self.full += usize::from(*unread == MAX_UNREAD);
        }
        Ok(self.full > 0)
    }

    fn note_no_longer_full(&mut self) {
        self.full -= 1;
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

impl StreamCount {
    /// The stream has taken a frame of `size` bytes from yamux.
    pub(super) fn note_read(&self, size: usize) {
        if size >= SMALL_FRAME {
            return;
        }
        let mut counts = self.small_frames.0.lock();
        if let Some(unread @ 1..) = counts.unread.get_mut(&self.stream) {
            *unread -= 1;
            if *unread == MAX_UNREAD - 1 {
                counts.note_no_longer_full();
            }
        }
    }
}

impl Drop for StreamCount {
    fn drop(&mut self) {
        let mut counts = self.small_frames.0.lock();
        if counts.unread.remove(&self.stream) >= Some(MAX_UNREAD) {
            counts.note_no_longer_full();
        }
    }
}

impl<T> Counted<T> {
    fn scan_headers(&mut self, mut bytes: &[u8]) -> io::Result<()> {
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
                if (1..SMALL_FRAME).contains(&self.data_left) {
                    let stream = u32::from_be_bytes([a, b, c, d]);
                    self.is_paused = self.small_frames.0.lock().note_arrival(stream)?;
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
        if this.is_paused {
            let mut counts = this.small_frames.0.lock();
            if counts.full > 0 {
                counts.reader = Some(cx.waker().clone());
                return Poll::Pending;
            }
            this.is_paused = false;
        }
        if this.frames >= YIELD_AFTER {
            this.frames = 0;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let before = buf.filled().len();
        ready!(Pin::new(&mut this.io).poll_read(cx, buf))?;
        Poll::Ready(this.scan_headers(&buf.filled()[before..]))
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
