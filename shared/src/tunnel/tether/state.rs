//! What one end of a tether knows, and the frames that keep the two ends in step.
//!
//! A frame is one byte for its kind and eight for a big-endian value. Only data has more after it.
//! The peer always has room for what it allows, so a stalled reader never holds up the frames that
//! end a tether.

use std::io::{self, ErrorKind, IoSlice};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use tokio::io::ReadBuf;

use crate::budget::{Budget, Share};
use crate::tunnel::queue::{Queue, total};
use crate::tunnel::window::{NARROW, Window};
use crate::tunnel::{Buffers, FRAME_SIZE, Flow, wake};

/// The window under [`Flow::Standard`].
const FIXED_WINDOW: usize = 2 * 1024 * 1024;

/// Data is reported as received in steps of this size, or with data that goes the other way.
const REPORT_STEP: u64 = 8 * 1024;

/// What may be kept for sending again without drawing on the budget. It is more than a step.
const FREELY_KEPT: usize = 16 * 1024;

/// The same under [`Flow::Standard`], whose step is a quarter of its window.
const FREELY_KEPT_FIXED: usize = FIXED_WINDOW / 4 + FREELY_KEPT;

/// What may be written ahead of the stream.
const MAX_UNSENT: usize = 4 * FRAME_SIZE;

pub(super) const HEADER_SIZE: usize = 9;

/// That many bytes follow.
pub(super) const DATA: u8 = 0;
/// Under [`Flow::Standard`]: the sender's application has read that many bytes in all.
const READ: u8 = 1;
/// First on a stream that takes over: that many bytes have reached the sender in all.
const RESUME: u8 = 2;
/// The sender will write no more.
const END: u8 = 3;
/// The sender will neither write nor read any more.
pub(super) const GONE: u8 = 4;
/// Under [`Flow::Frugal`]: that many bytes have reached the sender in all, and need not be kept.
const RECEIVED: u8 = 5;
/// Under [`Flow::Frugal`]: the sender allows that many bytes in all.
const LIMIT: u8 = 6;

pub(super) struct State {
    flow: Flow,
    /// Held, so that the next tunnel finds them in use.
    _buffers: Arc<Buffers>,
    /// How many bytes are known to have arrived. Those in `in_flight` and then `unsent` follow them.
    confirmed: u64,
    in_flight: Queue,
    unsent: Queue,
    /// Covers both queues.
    kept: Share,
    peer_limit: u64,
    incoming: Queue,
    window: Window,
    ours: Side,
    theirs: Side,
    is_cut: bool,
    told: Told,
    reader: Option<Waker>,
    writer: Option<Waker>,
    carrier: Option<Waker>,
    watcher: Option<Waker>,
}

#[derive(Default, Clone, Copy, PartialEq)]
struct Side {
    ended: bool,
    gone: bool,
}

/// What has been said on the stream that carries the tether at present.
#[derive(Default)]
struct Told {
    /// False until the peer has said where to go on from.
    is_in_step: bool,
    received: u64,
    limit: u64,
    side: Side,
}

/// The peer sent what no tether sends.
pub(super) struct Breach;

impl State {
    pub(super) fn new(flow: Flow, buffers: &Arc<Buffers>) -> Self {
        let (window, peer_limit) = match flow {
            Flow::Standard => (Window::new(FIXED_WINDOW, &Budget::new(0)), FIXED_WINDOW),
            Flow::Frugal => (
                Window::new(buffers.least_window, &buffers.receiving),
                NARROW,
            ),
        };
        Self {
            flow,
            _buffers: buffers.clone(),
            confirmed: 0,
            in_flight: Queue::default(),
            unsent: Queue::default(),
            kept: buffers.sending.nothing(),
            peer_limit: peer_limit as u64,
            incoming: Queue::default(),
            window,
            ours: Side::default(),
            theirs: Side::default(),
            is_cut: false,
            told: Told::default(),
            reader: None,
            writer: None,
            carrier: None,
            watcher: None,
        }
    }

    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.incoming.is_empty() && !self.theirs.ended {
            self.check_peer()?;
            self.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        for chunk in self.incoming.drain(buf.remaining()) {
            buf.put_slice(&chunk);
            if self.window.note_read(chunk.len()) {
                wake(&mut self.carrier);
            }
        }
        Poll::Ready(Ok(()))
    }

    pub(super) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.check_peer()?;
        if self.ours.ended {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let held = self.in_flight.len() + self.unsent.len();
        let allowed = self.peer_limit - self.confirmed - held as u64;
        let ahead = MAX_UNSENT.saturating_sub(self.unsent.len());
        let mut count = allowed.min(total(bufs).min(ahead) as u64) as usize;
        // With the budget spent, room comes from the peer's reports and from no one else.
        if !self.cover(held + count) {
            count = (self.freely_kept() + self.kept.size()).saturating_sub(held);
        }
        if count == 0 && total(bufs) > 0 {
            self.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        wake(&mut self.carrier);
        Poll::Ready(Ok(self.unsent.push_copy(bufs, count)))
    }

    pub(super) fn end(&mut self) {
        self.ours.ended = true;
        wake(&mut self.carrier);
    }

    pub(super) fn leave(&mut self) {
        self.ours.gone = true;
        self.incoming = Queue::default();
        wake(&mut self.carrier);
        wake(&mut self.watcher);
    }

    pub(super) fn poll_left(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.ours.gone {
            return Poll::Ready(());
        }
        self.watcher = Some(cx.waker().clone());
        Poll::Pending
    }

    /// There will be no other stream.
    pub(super) fn cut(&mut self) {
        self.is_cut = true;
        (self.in_flight, self.unsent) = Default::default();
        self.cover(0);
        wake(&mut self.reader);
        wake(&mut self.writer);
    }

    /// Starts afresh on a new stream, and adds what must be said first to `frames`.
    pub(super) fn begin(&mut self, is_first: bool, frames: &mut Queue) {
        self.told = Told {
            is_in_step: is_first,
            received: self.window.received(),
            ..Told::default()
        };
        // A first stream begins with the limit, by which a relaying node learns that the tether exists.
        if !is_first {
            frames.push_small(&header(RESUME, self.told.received));
        }
    }

    /// Adds the next frames to send. Ready once `frames` holds any.
    pub(super) fn poll_frames(&mut self, cx: &mut Context<'_>, frames: &mut Queue) -> Poll<()> {
        if self.told.is_in_step {
            self.add_reports(frames);
            if !self.unsent.is_empty() {
                let count = self.unsent.len().min(MAX_UNSENT - 4 * HEADER_SIZE);
                frames.push_small(&header(DATA, count as u64));
                for chunk in self.unsent.drain(count) {
                    self.in_flight.push(chunk.clone());
                    frames.push(chunk);
                }
                wake(&mut self.writer);
            }
            if self.unsent.is_empty() && self.told.side != self.ours {
                self.told.side = self.ours;
                for (kind, applies) in [(END, self.ours.ended), (GONE, self.ours.gone)] {
                    if applies {
                        frames.push_small(&header(kind, 0));
                    }
                }
            }
        }
        if frames.is_empty() {
            self.carrier = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    pub(super) fn receive_data(&mut self, data: Bytes) -> Result<(), Breach> {
        self.window.note_received(data.len()).map_err(|_| Breach)?;
        if !self.ours.gone {
            self.incoming.push(data);
        }
        wake(&mut self.reader);
        Ok(())
    }

    /// Any frame but data.
    pub(super) fn receive(&mut self, kind: u8, value: u64) -> Result<(), Breach> {
        match (kind, self.flow, self.told.is_in_step) {
            (READ, Flow::Standard, true) => {
                self.confirm(value)?;
                self.peer_limit = self.peer_limit.max(value + FIXED_WINDOW as u64);
            }
            (RECEIVED, Flow::Frugal, true) => self.confirm(value)?,
            (LIMIT, Flow::Frugal, true) => self.peer_limit = self.peer_limit.max(value),
            (RESUME, _, false) if value >= self.confirmed => {
                self.confirm(value)?;
                self.in_flight.extend(self.unsent.drain(usize::MAX));
                self.unsent = std::mem::take(&mut self.in_flight);
                self.told.is_in_step = true;
            }
            (END, ..) => {
                self.theirs.ended = true;
                wake(&mut self.reader);
            }
            (GONE, ..) => self.theirs.gone = true,
            _ => return Err(Breach),
        }
        wake(&mut self.writer);
        Ok(())
    }

    fn add_reports(&mut self, frames: &mut Queue) {
        let (received, limit) = (self.window.received(), self.window.limit());
        let step = if self.unsent.is_empty() {
            REPORT_STEP
        } else {
            1
        };
        if self.flow == Flow::Frugal && received - self.told.received >= step {
            self.told.received = received;
            frames.push_small(&header(RECEIVED, received));
        }
        if limit > self.told.limit {
            self.told.limit = limit;
            frames.push_small(&match self.flow {
                Flow::Standard => header(READ, limit - FIXED_WINDOW as u64),
                Flow::Frugal => header(LIMIT, limit),
            });
        }
    }

    /// The peer has the first `count` bytes.
    fn confirm(&mut self, count: u64) -> Result<(), Breach> {
        let more = count.saturating_sub(self.confirmed);
        if more > self.in_flight.len() as u64 {
            return Err(Breach);
        }
        self.in_flight.advance(more as usize);
        self.confirmed += more;
        self.cover(self.in_flight.len() + self.unsent.len());
        Ok(())
    }

    /// Whether the budget allows keeping `size` bytes.
    fn cover(&mut self, size: usize) -> bool {
        let drawn = size.saturating_sub(self.freely_kept());
        self.kept.try_resize(drawn)
    }

    fn freely_kept(&self) -> usize {
        match self.flow {
            Flow::Standard => FREELY_KEPT_FIXED,
            Flow::Frugal => FREELY_KEPT,
        }
    }

    fn check_peer(&self) -> io::Result<()> {
        match (self.theirs.gone, self.is_cut) {
            (true, _) => Err(io::Error::new(
                ErrorKind::ConnectionReset,
                "the other end has gone",
            )),
            (false, true) => Err(io::Error::new(
                ErrorKind::ConnectionAborted,
                "the tunnel was lost",
            )),
            (false, false) => Ok(()),
        }
    }
}

pub(super) fn header(kind: u8, value: u64) -> [u8; HEADER_SIZE] {
    let mut header = [kind; HEADER_SIZE];
    header[1..].copy_from_slice(&value.to_be_bytes());
    header
}
