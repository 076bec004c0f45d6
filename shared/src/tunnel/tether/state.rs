//! What one end of a tether knows, and the frames that keep the two ends in step.
//!
//! A frame is one byte for its kind and eight for a big-endian value. Only data has more after it.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::task::{Context, Poll, Waker};

use tokio::io::ReadBuf;

use crate::tunnel::FRAME_SIZE;

/// What one end may have written that the other's application has not read. Since the peer always
/// has room for that much, a stalled reader never holds up the frames that end a tether.
const WINDOW: usize = 2 * 1024 * 1024;

pub(super) const HEADER_SIZE: usize = 9;

/// That many bytes follow.
pub(super) const DATA: u8 = 0;
/// The sender's application has read that many bytes in all.
const READ: u8 = 1;
/// First on a stream that takes over: that many bytes have reached the sender in all.
const RESUME: u8 = 2;
/// The sender will write no more.
const END: u8 = 3;
/// The sender will neither write nor read any more.
pub(super) const GONE: u8 = 4;

#[derive(Default)]
pub(super) struct State {
    /// Written here and not yet read by the peer. It starts at the offset `peer_read`.
    outgoing: VecDeque<u8>,
    peer_read: u64,
    /// Received and not yet read here. It starts at the offset `read`.
    incoming: VecDeque<u8>,
    read: u64,
    ours: Side,
    theirs: Side,
    is_cut: bool,
    progress: Progress,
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

/// What has been sent on the stream that carries the tether at present.
#[derive(Default)]
struct Progress {
    /// `None` until the peer has said where to go on from.
    sent: Option<u64>,
    read: u64,
    side: Side,
}

impl State {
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
        let (front, _) = self.incoming.as_slices();
        let count = front.len().min(buf.remaining());
        buf.put_slice(&front[..count]);
        self.incoming.drain(..count);
        self.read += count as u64;
        if self.owes_report() {
            wake(&mut self.carrier);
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
        let before = self.outgoing.len();
        if before == WINDOW {
            self.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        for buf in bufs {
            self.outgoing
                .extend(&buf[..buf.len().min(WINDOW - self.outgoing.len())]);
        }
        wake(&mut self.carrier);
        Poll::Ready(Ok(self.outgoing.len() - before))
    }

    pub(super) fn end(&mut self) {
        self.ours.ended = true;
        wake(&mut self.carrier);
    }

    pub(super) fn leave(&mut self) {
        self.ours.gone = true;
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
        self.outgoing = VecDeque::new();
        wake(&mut self.reader);
        wake(&mut self.writer);
    }

    /// Starts afresh on a new stream, and adds what must be said first to `frames`.
    pub(super) fn begin(&mut self, is_first: bool, frames: &mut Vec<u8>) {
        self.progress = Progress {
            sent: is_first.then_some(0),
            ..Progress::default()
        };
        // A first stream also begins with a frame, so that a relaying node learns that the tether exists.
        let kind = if is_first { READ } else { RESUME };
        frames.extend(header(kind, self.read + self.incoming.len() as u64));
    }

    /// Adds the next frames to send. Ready once `frames` holds any.
    pub(super) fn poll_frames(&mut self, cx: &mut Context<'_>, frames: &mut Vec<u8>) -> Poll<()> {
        if let Some(sent) = self.progress.sent {
            let start = (sent - self.peer_read) as usize;
            let count = (self.outgoing.len() - start).min(FRAME_SIZE - 4 * HEADER_SIZE);
            if self.owes_report() || (count > 0 && self.read > self.progress.read) {
                frames.extend(header(READ, self.read));
                self.progress.read = self.read;
            }
            if count > 0 {
                frames.extend(header(DATA, count as u64));
                copy_out(&self.outgoing, start, count, frames);
                self.progress.sent = Some(sent + count as u64);
            }
            if start + count == self.outgoing.len() && self.progress.side != self.ours {
                self.progress.side = self.ours;
                let marks = [(END, self.ours.ended), (GONE, self.ours.gone)];
                let marks = marks.into_iter().filter(|&(_, applies)| applies);
                frames.extend(marks.flat_map(|(kind, _)| header(kind, 0)));
            }
        }
        if frames.is_empty() {
            self.carrier = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    pub(super) fn receive_data(&mut self, data: &[u8]) -> Result<(), Breach> {
        if self.incoming.len() + data.len() > WINDOW {
            return Err(Breach);
        }
        self.incoming.extend(data);
        wake(&mut self.reader);
        Ok(())
    }

    /// Any frame but data.
    pub(super) fn receive(&mut self, kind: u8, value: u64) -> Result<(), Breach> {
        let written = self.peer_read + self.outgoing.len() as u64;
        match (kind, self.progress.sent) {
            (READ, Some(sent)) if (self.peer_read..=sent).contains(&value) => {
                self.outgoing.drain(..(value - self.peer_read) as usize);
                self.peer_read = value;
                wake(&mut self.writer);
            }
            (RESUME, None) if (self.peer_read..=written).contains(&value) => {
                self.progress.sent = Some(value);
                wake(&mut self.carrier);
            }
            (END, _) => {
                self.theirs.ended = true;
                wake(&mut self.reader);
            }
            (GONE, _) => self.theirs.gone = true,
            _ => return Err(Breach),
        }
        Ok(())
    }

    fn owes_report(&self) -> bool {
        self.read - self.progress.read >= WINDOW as u64 / 4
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

/// The peer sent what no tether sends.
pub(super) struct Breach;

pub(super) fn header(kind: u8, value: u64) -> [u8; HEADER_SIZE] {
    let mut header = [kind; HEADER_SIZE];
    header[1..].copy_from_slice(&value.to_be_bytes());
    header
}

fn copy_out(ring: &VecDeque<u8>, start: usize, count: usize, to: &mut Vec<u8>) {
    let (front, back) = ring.as_slices();
    let (end, seam) = (start + count, front.len());
    to.extend_from_slice(&front[start.min(seam)..end.min(seam)]);
    to.extend_from_slice(&back[start.saturating_sub(seam)..end.saturating_sub(seam)]);
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}
