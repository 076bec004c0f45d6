//! Keeping no more bulk data in flight than the link needs.
//!
//! TCP fills whatever buffers lie on its path, and a keystroke would wait behind them all. So each
//! end sends probes on the control stream, which the other echoes, and holds back large writes while
//! enough is on its way to keep the link full. Small writes never wait.

mod estimate;

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::FRAME_SIZE;
use super::small_frames::SMALL_FRAME;
use estimate::Estimate;

/// A write up to this size is never held back, and a large one is never cut smaller.
const SMALL: usize = 4 * 1024;

/// A peer that echoes nothing gets no more probes than this.
const MAX_PROBES: usize = 64;

/// One for all of a tunnel's streams.
pub(super) struct Pacer(Mutex<State>);

/// What the pacer knows of one stream.
#[derive(Debug, Default)]
pub(super) struct Ticket {
    /// The round in which it began to wait, and its place among those that do.
    place: Option<(u64, usize)>,
    /// It has made a large write, or is the control stream, so its small writes are not interactive.
    pub(super) is_background: bool,
}

struct State {
    estimate: Estimate,
    /// Counts of bytes: written to any stream, covered by a probe, and covered by an echo.
    written: u64,
    probed: u64,
    delivered: u64,
    probes: VecDeque<Probe>,
    prober: Option<Waker>,
    /// Writers that wait only for the next probe to be sent.
    behind_probe: Vec<Waker>,
    /// Writers that wait for an echo to make room.
    waiting: Vec<Waker>,
    /// Each time that room is made, all who wait get a turn and an equal share of it.
    round: u64,
    share: usize,
    /// The shares of this round that have not been taken yet.
    reserved: u64,
}

struct Probe {
    mark: u64,
    ahead: u64,
    sent: Instant,
}

impl Pacer {
    pub(super) fn new() -> Self {
        Self(Mutex::new(State {
            estimate: Estimate::new(),
            written: 0,
            probed: 0,
            delivered: 0,
            probes: VecDeque::new(),
            prober: None,
            behind_probe: Vec::new(),
            waiting: Vec::new(),
            round: 0,
            share: 0,
            reserved: 0,
        }))
    }

    /// How much of a write of `size` bytes may go now.
    pub(super) fn poll_admit(
        &self,
        cx: &mut Context<'_>,
        size: usize,
        ticket: &mut Ticket,
    ) -> Poll<usize> {
        if size <= SMALL {
            return Poll::Ready(size);
        }
        ticket.is_background = true;
        let mut state = self.0.lock();
        let allowance = state.estimate.allowance(Instant::now());
        // A probe must get its turn between the writes. One for a whole allowance would free it all
        // at once, and the link would stand empty while the echo travels. On a short link that takes
        // no time, and the wait would only delay the echoes and small requests behind it.
        let is_probe_due =
            state.written - state.probed >= allowance / 4 && state.probes.len() < MAX_PROBES;
        if is_probe_due && !state.estimate.is_short() {
            state.behind_probe.push(cx.waker().clone());
            state.wake_prober();
            return Poll::Pending;
        }
        let piece = size.min((allowance as usize / 8).clamp(SMALL, FRAME_SIZE));
        if ticket
            .place
            .take_if(|(round, _)| *round < state.round)
            .is_some()
        {
            state.reserved = state.reserved.saturating_sub(state.share as u64);
            return Poll::Ready(without_small_rest(piece.min(state.share), size));
        }
        if state.written - state.delivered + state.reserved < allowance {
            ticket.place = None;
            return Poll::Ready(without_small_rest(piece, size));
        }
        // One place for each stream however often it is polled, since the room is divided by them.
        let next = state.waiting.len();
        let (_, place) = *ticket.place.get_or_insert((state.round, next));
        match state.waiting.get_mut(place) {
            Some(waker) => waker.clone_from(cx.waker()),
            None => state.waiting.push(cx.waker().clone()),
        }
        state.wake_prober();
        Poll::Pending
    }

    pub(super) fn note_written(&self, size: usize, ticket: &Ticket) {
        let mut state = self.0.lock();
        if !ticket.is_background && state.estimate.is_short() {
            state.estimate.note_interactive_write(Instant::now());
        }
        state.written += size as u64;
        if state.written - state.probed >= SMALL as u64 {
            state.wake_prober();
        }
    }

    /// The mark of the next probe, once one is due.
    pub(super) fn poll_probe(&self, cx: &mut Context<'_>) -> Poll<u64> {
        let mut state = self.0.lock();
        if !state.wants_probe() {
            state.prober = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(state.probe())
    }

    /// The mark of a probe on an empty link, which a new tunnel begins with.
    pub(super) fn first_probe(&self) -> u64 {
        self.0.lock().probe()
    }

    pub(super) fn note_echo(&self, mark: u64) {
        let state = &mut *self.0.lock();
        let Some(probe) = state.probes.pop_front_if(|probe| probe.mark == mark) else {
            return;
        };
        let now = Instant::now();
        state.delivered = mark;
        state.estimate.add(probe.ahead, now - probe.sent, now);
        let room = state
            .estimate
            .allowance(now)
            .saturating_sub(state.written - state.delivered);
        state.reserved = 0;
        if room > 0 && !state.waiting.is_empty() {
            state.round += 1;
            state.share = SMALL.max(room as usize / state.waiting.len());
            state.reserved = room;
            state.waiting.drain(..).for_each(Waker::wake);
        }
        state.wake_prober();
    }

    /// The tunnel has ended. Wakes every writer that is held back, so that its write fails.
    pub(super) fn release(&self) {
        let mut state = self.0.lock();
        (state.delivered, state.reserved) = (state.written, 0);
        state.round += 1;
        state.share = SMALL;
        state.probed = state.written;
        state.behind_probe.drain(..).for_each(Waker::wake);
        state.waiting.drain(..).for_each(Waker::wake);
    }
}

/// `piece` of a write of `size`, or all of it if the rest would be a small frame, which
/// counts against a [`SmallFrameBudget`](super::SmallFrameBudget) when it is relayed.
fn without_small_rest(piece: usize, size: usize) -> usize {
    if size - piece < SMALL_FRAME {
        size
    } else {
        piece
    }
}

impl State {
    fn wants_probe(&self) -> bool {
        let (now, unprobed) = (Instant::now(), self.written - self.probed);
        let is_urgent = || {
            !self.waiting.is_empty() || (unprobed >= SMALL as u64 && self.estimate.needs_base(now))
        };
        self.probes.len() < MAX_PROBES
            && (unprobed >= self.estimate.allowance(now) / 4
                || !self.behind_probe.is_empty()
                || (self.probes.is_empty() && is_urgent()))
    }

    fn probe(&mut self) -> u64 {
        self.probed = self.written;
        self.behind_probe.drain(..).for_each(Waker::wake);
        let (mark, ahead) = (self.written, self.written - self.delivered);
        self.probes.push_back(Probe {
            mark,
            ahead,
            sent: Instant::now(),
        });
        mark
    }

    fn wake_prober(&mut self) {
        if self.prober.is_some()
            && self.wants_probe()
            && let Some(prober) = self.prober.take()
        {
            prober.wake();
        }
    }
}

#[cfg(test)]
mod tests;
