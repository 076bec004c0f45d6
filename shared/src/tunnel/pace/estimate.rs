//! How many bytes may be on their way, judged from the round trips of probes.

use std::time::Duration;

use tokio::time::Instant;

use crate::tunnel::window::MAX_WINDOW;

const MIN_ALLOWANCE: u64 = 32 * 1024;
const INITIAL_ALLOWANCE: u64 = 128 * 1024;

/// The queue that is allowed on a link whose round trip is next to nothing. Two processes need
/// about this much between them to keep each other busy.
const MIN_QUEUE: Duration = Duration::from_micros(700);

/// How long the shortest round trip is believed. Routes change, and so does others' traffic.
const BASE_LIFETIME: Duration = Duration::from_secs(10);

/// The best rate is remembered for this long at least, to ride out a pause in scheduling.
const MIN_RATE_PERIOD: Duration = Duration::from_millis(50);

/// On a link as short as this, the queue is not on the wire but in processes that bulk data keeps
/// from ever sleeping. So for a while after a small write by another stream, less is allowed.
const SHORT: Duration = Duration::from_micros(500);
const INTERACTIVE_PERIOD: Duration = Duration::from_millis(20);
const INTERACTIVE_ALLOWANCE: u64 = 160 * 1024;

pub(super) struct Estimate {
    allowance: u64,
    /// The round trip with nothing queued, and until when that is believed.
    base: Option<(Duration, Instant)>,
    /// In bytes a second: the best of the period before, and of the one that began at `period`.
    best_rates: [f64; 2],
    period: Instant,
    /// Whether any round trip was [`SHORT`]. On a busy machine the base can be longer for a while.
    is_short: bool,
    interactive_until: Instant,
    /// When a probe last came back from behind bulk data.
    busy_at: Option<Instant>,
}

impl Estimate {
    pub(super) fn new() -> Self {
        Self {
            allowance: INITIAL_ALLOWANCE,
            base: None,
            best_rates: [0.0; 2],
            period: Instant::now(),
            is_short: false,
            interactive_until: Instant::now(),
            busy_at: None,
        }
    }

    /// While the base is out of date, little enough that our own queue drains and it can be measured.
    pub(super) fn allowance(&self, now: Instant) -> u64 {
        match self.base {
            Some(_) if self.needs_base(now) => self.allowance * 2 / 5,
            _ if self.is_short && now < self.interactive_until => {
                self.allowance.min(INTERACTIVE_ALLOWANCE)
            }
            // On an idle link all that is allowed goes at once, so it is less than the link holds.
            Some((base, _))
                if !self.is_short && self.busy_at.is_none_or(|busy| now > busy + 4 * base) =>
            {
                self.allowance * 3 / 5
            }
            _ => self.allowance,
        }
    }

    pub(super) fn note_interactive_write(&mut self, now: Instant) {
        self.interactive_until = now + INTERACTIVE_PERIOD;
    }

    pub(super) fn needs_base(&self, now: Instant) -> bool {
        self.base.is_none_or(|(_, until)| now > until)
    }

    /// A probe that had `ahead` bytes on their way in front of it came back after `round_trip`.
    pub(super) fn add(&mut self, ahead: u64, round_trip: Duration, now: Instant) {
        let was_lightly_loaded = ahead <= self.allowance / 2;
        self.is_short |= round_trip < SHORT;
        let was_bulk = ahead >= MIN_ALLOWANCE / 4;
        self.busy_at = was_bulk.then_some(now).or(self.busy_at);
        let is_sample = was_lightly_loaded && self.needs_base(now);
        let (base, _) = *self.base.insert(match self.base {
            None => (round_trip, now + BASE_LIFETIME),
            // So small a rise is the time that the bytes ahead took to send, and must not add up.
            Some((base, _)) if is_sample && round_trip < base * 5 / 4 => {
                (base.min(round_trip), now + BASE_LIFETIME)
            }
            // A greater rise is soon measured again. It is ignored after a little data, since that echo
            // may have waited behind the other end's bulk data.
            Some(_) if is_sample && was_bulk => (round_trip, now + 4 * round_trip),
            Some((base, until)) => (base.min(round_trip), until),
        });
        if now > self.period + MIN_RATE_PERIOD.max(3 * base) {
            (self.best_rates, self.period) = ([self.best_rates[1], 0.0], now);
        }
        // All that was ahead of the probe was delivered within its round trip.
        let rate = ahead as f64 / round_trip.as_secs_f64().max(1e-6);
        self.best_rates[1] = self.best_rates[1].max(rate);
        let queue = MIN_QUEUE.max(base * 2 / 5);
        let mut fitting =
            (self.best_rates[0].max(self.best_rates[1]) * (base + queue).as_secs_f64()) as u64;
        if round_trip < base + queue / 3 && ahead >= self.allowance / 8 * 7 {
            // All was used and there is no sign of a queue, so the link's limit is still to be found.
            fitting = fitting.max(2 * ahead);
        }
        // A sample under light load does not show the link's limit, so it may only raise the allowance.
        if fitting > self.allowance || !was_lightly_loaded {
            self.allowance = fitting
                .min(2 * self.allowance)
                .clamp(MIN_ALLOWANCE, MAX_WINDOW as u64);
        }
    }
}
