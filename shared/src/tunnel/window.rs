//! How much a peer may send that has not been read here. Streams and tethers both use it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::api::Feature;
use crate::budget::{Budget, Share};

/// What a stream's window begins as, by yamux's specification.
pub(super) const WIDE: usize = 256 * 1024;

/// What an executor's windows begin as. Hundreds may be stalled at once.
pub(super) const NARROW: usize = 64 * 1024;

/// Enough for 5 Gbit/s at 50 ms.
pub(super) const MAX_WINDOW: usize = 32 * 1024 * 1024;

/// A shorter round trip counts as this, since the two processes take turns for about as long.
const LEAST_ROUND_TRIP: Duration = Duration::from_micros(500);

/// What the two ends of a tunnel know of windows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// Streams begin with yamux's own window, and a tether's is fixed.
    Standard,
    /// The executor's windows begin narrow, and a tether's grows as a stream's does.
    Frugal,
}

/// The memory for data on its way, beyond the little that each stream may always hold.
#[derive(Debug)]
pub struct Buffers {
    /// What a window may have without drawing on `receiving`.
    pub(super) least_window: usize,
    pub(super) receiving: Budget,
    /// For what tethers keep until it is known to have arrived.
    pub(super) sending: Budget,
}

/// The peer sent more than it was allowed to.
pub(super) struct Overrun;

/// It doubles while it holds the reader back and the budget allows, and halves when the reader is
/// the slower. All positions count bytes from the start.
pub(super) struct Window {
    least: usize,
    size: usize,
    /// Covers what the peer may send beyond `least`.
    share: Share,
    read: u64,
    received: u64,
    limit: u64,
    /// Where and when the reading of the present half of a window began.
    lap: (u64, Instant),
    /// A limit and when it was raised. The first byte beyond it takes a round trip at least.
    raised: Option<(u64, Instant)>,
    round_trip: Option<Duration>,
}

impl Flow {
    /// The best that an executor with these features knows.
    pub fn of(features: &[Feature]) -> Self {
        match features.contains(&Feature::FRUGAL_FLOW) {
            true => Self::Frugal,
            false => Self::Standard,
        }
    }
}

impl Buffers {
    /// For one of a frontend's instances, or for a link between nodes.
    pub fn of_frontend() -> Arc<Self> {
        Arc::new(Self {
            least_window: WIDE,
            receiving: Budget::new(2 * MAX_WINDOW),
            sending: Budget::new(MAX_WINDOW),
        })
    }

    pub fn of_executor(budget: &Budget) -> Arc<Self> {
        Arc::new(Self {
            least_window: NARROW,
            receiving: budget.part(budget.size() / 2),
            sending: budget.part(budget.size() / 2),
        })
    }
}

impl Window {
    pub(super) fn new(least: usize, budget: &Budget) -> Self {
        Self {
            least,
            size: least,
            share: budget.nothing(),
            read: 0,
            received: 0,
            limit: least as u64,
            lap: (0, Instant::now()),
            raised: None,
            round_trip: None,
        }
    }

    pub(super) fn received(&self) -> u64 {
        self.received
    }

    /// How far the peer may send, once it has been told.
    pub(super) fn limit(&self) -> u64 {
        self.limit
    }

    pub(super) fn note_received(&mut self, count: usize) -> Result<(), Overrun> {
        let received = self.received + count as u64;
        if received > self.limit {
            return Err(Overrun);
        }
        self.received = received;
        if let Some((_, at)) = self.raised.take_if(|(limit, _)| received > *limit) {
            let sample = at.elapsed().max(LEAST_ROUND_TRIP);
            self.round_trip = Some(self.round_trip.map_or(sample, |least| least.min(sample)));
        }
        Ok(())
    }

    /// Whether that raised the limit. It rises in steps of a quarter of the window or more.
    pub(super) fn note_read(&mut self, count: usize) -> bool {
        self.read += count as u64;
        if self.read - self.lap.0 >= self.size as u64 / 2 {
            self.resize();
        }
        let open = (self.limit - self.read) as usize;
        if open > self.size - self.size / 4 {
            return false;
        }
        // After a halving, the share can follow only now that what was allowed has been read.
        self.share.try_resize(self.size - self.least);
        self.raised
            .get_or_insert_with(|| (self.limit, Instant::now()));
        self.limit = self.read + self.size as u64;
        true
    }

    fn resize(&mut self) {
        let now = Instant::now();
        let (start, began) = std::mem::replace(&mut self.lap, (self.read, now));
        let wanted = match self.round_trip {
            None if start == 0 => WIDE.max(2 * self.size),
            Some(round_trip) if now - began < 2 * round_trip => 2 * self.size,
            Some(round_trip) if now - began > 16 * round_trip => self.size / 2,
            _ => self.size,
        };
        // Half of what is free at most, so that windows whose readers then stall leave some for others.
        let affordable = self.least + self.share.size() + self.share.budget().free() / 2;
        let wanted = wanted.min(affordable).min(MAX_WINDOW).max(self.least);
        let needed = self.share.size().max(wanted - self.least);
        if self.share.try_resize(needed) {
            self.size = wanted;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const ROUND_TRIP: Duration = Duration::from_millis(50);

    /// All that is allowed arrives a round trip later, and the reader takes `pause` over each 16 KB.
    async fn round(window: &mut Window, pause: Duration) {
        advance(ROUND_TRIP).await;
        let count = (window.limit - window.received) as usize;
        assert!(window.note_received(count).is_ok());
        for start in (0..count).step_by(16 * 1024) {
            advance(pause).await;
            window.note_read((count - start).min(16 * 1024));
            let allowed = (window.limit - window.read) as usize;
            assert!(allowed <= window.least + window.share.size());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn it_grows_within_its_budget_for_a_fast_reader_and_gives_it_back_for_a_slow_one() {
        let budget = Budget::new(4 * 1024 * 1024);
        let mut window = Window::new(NARROW, &budget);
        for _ in 0..8 {
            round(&mut window, Duration::ZERO).await;
        }
        assert!(window.size > budget.size() * 3 / 4, "{}", window.size);
        assert!(budget.free() > 0);
        for _ in 0..12 {
            round(&mut window, Duration::from_secs(1)).await;
        }
        assert_eq!((window.size, budget.free()), (NARROW, budget.size()));
        let allowed = (window.limit - window.received) as usize;
        assert!(window.note_received(allowed + 1).is_err());
    }
}
