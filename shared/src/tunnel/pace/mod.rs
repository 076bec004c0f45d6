//! Keeping no more bulk data in flight than the link needs.
//!
//! TCP fills whatever buffers lie on its path, and a keystroke would wait behind them all. So each
//! end sends probes on the control stream, which the other echoes, and holds back bulk data while
//! enough is on its way to keep the link full. The pacer only counts: the mux asks it what may go.

mod estimate;

use std::collections::VecDeque;

use tokio::time::Instant;

use super::FRAME_SIZE;
use estimate::Estimate;

/// A stream with no more than this to send is never held back.
pub(super) const SMALL: usize = 4 * 1024;

/// A peer that echoes nothing gets no more probes than this.
const MAX_PROBES: usize = 64;

pub(super) struct Pacer {
    estimate: Estimate,
    /// Counts of bytes: sent on any stream, covered by a probe, and covered by an echo.
    sent: u64,
    probed: u64,
    delivered: u64,
    probes: VecDeque<Probe>,
}

struct Probe {
    mark: u64,
    ahead: u64,
    sent: Instant,
}

impl Pacer {
    pub(super) fn new() -> Self {
        Self {
            estimate: Estimate::new(),
            sent: 0,
            probed: 0,
            delivered: 0,
            probes: VecDeque::new(),
        }
    }

    /// The most that the next frame of bulk data may hold, if one may go.
    pub(super) fn next_piece(&self, now: Instant) -> Option<usize> {
        let allowance = self.estimate.allowance(now);
        (self.sent - self.delivered < allowance)
            .then(|| (allowance as usize / 8).clamp(SMALL, FRAME_SIZE))
    }

    pub(super) fn note_sent(&mut self, size: usize, is_interactive: bool, now: Instant) {
        self.sent += size as u64;
        if is_interactive {
            self.estimate.note_interactive_write(now);
        }
    }

    /// Four are due in each allowance. One for the whole would free it all at once, and the link
    /// would stand empty while the echo travels.
    pub(super) fn wants_probe(&self, has_bulk: bool, now: Instant) -> bool {
        let unprobed = self.sent - self.probed;
        let is_urgent = || {
            (has_bulk && self.next_piece(now).is_none())
                || (unprobed >= SMALL as u64 && self.estimate.needs_base(now))
        };
        self.probes.len() < MAX_PROBES
            && (unprobed >= self.estimate.allowance(now) / 4
                || (self.probes.is_empty() && is_urgent()))
    }

    /// The mark for a probe that goes out next.
    pub(super) fn probe(&mut self, now: Instant) -> u64 {
        self.probed = self.sent;
        self.probes.push_back(Probe {
            mark: self.sent,
            ahead: self.sent - self.delivered,
            sent: now,
        });
        self.sent
    }

    pub(super) fn note_echo(&mut self, mark: u64, now: Instant) {
        if let Some(probe) = self.probes.pop_front_if(|probe| probe.mark == mark) {
            self.delivered = mark;
            self.estimate.add(probe.ahead, now - probe.sent, now);
        }
    }
}
