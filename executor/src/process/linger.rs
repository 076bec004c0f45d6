//! How long output is read after a child's exit, while processes that it left still hold the pipes.
//!
//! One may be a filter such as `tee` that is about to finish, or a daemon that never will. Only
//! waiting tells them apart.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// The longest wait for one piece of output.
const QUIET: Duration = Duration::from_secs(1);

/// The longest wait for all of them together.
const TOTAL: Duration = Duration::from_secs(3);

/// A writer that is faster than the reader is never waited for. It is left after `TOTAL` once it has
/// written this much, which is more than a chain of filters holds in its pipes.
const FLOOD: usize = 4 * 1024 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Linger {
    /// For a login on a terminal, as sshd does.
    No,
    Briefly,
    /// What sshd does without a terminal, and what E2B does.
    UntilClosed,
}

/// Counts only the time spent waiting for output, so that a slow reader loses none.
pub(super) struct Timer {
    linger: Linger,
    started: Instant,
    waited: Duration,
    waiting_since: Option<Instant>,
    bytes: usize,
}

impl Timer {
    pub(super) fn start(linger: Linger) -> Self {
        Self {
            linger,
            started: Instant::now(),
            waited: Duration::ZERO,
            waiting_since: None,
            bytes: 0,
        }
    }

    pub(super) fn is_over(&self) -> bool {
        match self.linger {
            Linger::No => true,
            Linger::Briefly => {
                self.waited >= TOTAL || (self.bytes > FLOOD && self.started.elapsed() >= TOTAL)
            }
            Linger::UntilClosed => false,
        }
    }

    /// Returns when the next output is overdue. Safe to cancel.
    pub(super) fn overdue(&mut self) -> impl Future<Output = ()> + use<> {
        let since = *self.waiting_since.get_or_insert_with(Instant::now);
        let deadline = since + QUIET.min(TOTAL.saturating_sub(self.waited));
        let has_deadline = self.linger != Linger::UntilClosed;
        async move {
            match has_deadline {
                true => sleep_until(deadline).await,
                false => std::future::pending().await,
            }
        }
    }

    pub(super) fn note_output(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_add(bytes);
        if let Some(since) = self.waiting_since.take() {
            self.waited += since.elapsed();
        }
    }
}
