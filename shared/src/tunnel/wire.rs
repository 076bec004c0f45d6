//! Moving frames between a connection and its mux.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::BufMut;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::{poll_read_buf, poll_write_buf};

use super::frame::{DATA, FIN, GO_AWAY, Header, RST, SYN};
use super::mux::Mux;
use super::queue::Queue;
use super::{Ending, FRAME_SIZE, Stream};

/// Frames are gathered up to this size, so that they share TLS records and a system call.
pub(super) const BATCH: usize = 4 * FRAME_SIZE;

/// After this much in either direction, other tasks get a turn. The streams then use bulk data while
/// it is still in the processor's cache.
const BURST: usize = 4 * FRAME_SIZE;

/// The least that one frame adds to the count for [`BURST`].
const LEAST_FRAME: usize = 16 * 1024;

pub(super) trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

/// Dropping it ends every stream.
pub(super) struct Wire {
    io: Box<dyn Io>,
    pub(super) mux: Arc<Mutex<Mux>>,
    head: [u8; Header::SIZE],
    head_filled: usize,
    /// The frame that is being read, as far as it has not been handed over, and the piece so far.
    frame: Option<Header>,
    piece: Vec<u8>,
    out: Queue,
    /// `io` may be holding bytes that it has accepted.
    is_unflushed: bool,
    is_closing: bool,
}

impl Wire {
    pub(super) fn new(io: Box<dyn Io>, mux: Mux) -> Self {
        Self {
            io,
            mux: Arc::new(Mutex::new(mux)),
            head: [0; Header::SIZE],
            head_filled: 0,
            frame: None,
            piece: Vec::new(),
            out: Queue::default(),
            is_unflushed: false,
            is_closing: false,
        }
    }

    /// Moves frames both ways until the connection ends, and hands the peer's streams to `accept`.
    pub(super) fn poll_run(
        &mut self,
        cx: &mut Context<'_>,
        accept: &mut impl FnMut(Stream),
    ) -> Poll<Ending> {
        self.mux.lock().stop_waking();
        if let Poll::Ready(Err(ending)) = self.poll_receive(cx, accept) {
            return Poll::Ready(ending);
        }
        if let Poll::Ready(Err(error)) = self.poll_send(cx) {
            // What the peer sent before it went, such as a goodbye, is still to be read.
            while let Poll::Ready(received) = self.poll_receive(cx, accept) {
                if let Err(goodbye @ Ending::Goodbye(_)) = received {
                    return Poll::Ready(goodbye);
                } else if received.is_err() {
                    break;
                }
            }
            return Poll::Ready(error.into());
        }
        let mut mux = self.mux.lock();
        // A stream on another thread may have written since the mux was last asked.
        if self.out.is_empty() {
            mux.fill(&mut self.out, BATCH);
            if !self.out.is_empty() {
                cx.waker().wake_by_ref();
            }
        }
        mux.poll_ending(cx)
    }

    /// Sends all that the streams have written, and closes the connection.
    pub(super) fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.is_closing {
            if self.poll_run(cx, &mut drop).is_ready() {
                return Poll::Ready(());
            }
            if !self.mux.lock().is_drained() {
                return Poll::Pending;
            }
            self.is_closing = true;
            self.out.push_small(&Header::new(GO_AWAY, 0, 0, 0).encode());
        }
        let _ = ready!(self.poll_send(cx));
        Pin::new(&mut self.io).poll_shutdown(cx).map(drop)
    }

    /// Reads one burst. It then wakes the task, so that it goes on after others have had their turn.
    fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        accept: &mut impl FnMut(Stream),
    ) -> Poll<Result<(), Ending>> {
        let mut burst = 0;
        while burst < BURST {
            let header = ready!(self.poll_piece(cx))?;
            let data = std::mem::take(&mut self.piece);
            burst += data.len().max(LEAST_FRAME);
            let is_new = self.mux.lock().receive(header, data.into())?;
            if is_new {
                accept(Stream::new(header.stream, self.mux.clone()));
            }
        }
        cx.waker().wake_by_ref();
        Poll::Ready(Ok(()))
    }

    /// Reads a frame into `piece`. One that is over [`FRAME_SIZE`] comes as several.
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Header, Ending>> {
        let frame = match self.frame {
            Some(frame) => frame,
            None => ready!(self.poll_header(cx))?,
        };
        if frame.kind != DATA {
            return Poll::Ready(Ok(frame));
        }
        self.frame = Some(frame);
        let size = FRAME_SIZE.min(frame.length as usize);
        while let missing @ 1.. = size - self.piece.len() {
            self.piece.reserve_exact(missing);
            let mut room = (&mut self.piece).limit(missing);
            if ready!(poll_read_buf(Pin::new(&mut self.io), cx, &mut room))? == 0 {
                return Poll::Ready(Err(Ending::Closed));
            }
        }
        let rest = frame.length as usize - size;
        self.frame = (rest > 0).then(|| Header::new(DATA, frame.flags & !SYN, frame.stream, rest));
        let flags = frame.flags & if rest > 0 { !(FIN | RST) } else { !0 };
        Poll::Ready(Ok(Header::new(DATA, flags, frame.stream, size)))
    }

    fn poll_header(&mut self, cx: &mut Context<'_>) -> Poll<Result<Header, Ending>> {
        while self.head_filled < Header::SIZE {
            let mut room = ReadBuf::new(&mut self.head[self.head_filled..]);
            ready!(Pin::new(&mut self.io).poll_read(cx, &mut room))?;
            match room.filled().len() {
                0 => return Poll::Ready(Err(Ending::Closed)),
                count => self.head_filled += count,
            }
        }
        self.head_filled = 0;
        let unknown = || Ending::Broken("the peer sent what is no yamux frame".to_owned());
        Poll::Ready(Header::decode(self.head).ok_or_else(unknown))
    }

    /// Ready when all that may go has gone.
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut burst = 0;
        loop {
            if self.out.is_empty() {
                self.mux.lock().fill(&mut self.out, BATCH);
            }
            if self.out.is_empty() {
                break;
            }
            if burst >= BURST {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            match ready!(poll_write_buf(Pin::new(&mut self.io), cx, &mut self.out))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => burst += count,
            }
            self.is_unflushed = true;
        }
        if self.is_unflushed {
            ready!(Pin::new(&mut self.io).poll_flush(cx))?;
            self.is_unflushed = false;
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.mux.lock().end();
    }
}
