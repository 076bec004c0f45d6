//! Work that is done periodically, and sooner on request, but never more often than a set rate.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

/// The longest that one round may take.
const ROUND: Duration = Duration::from_secs(10);

pub(super) struct Refresher {
    period: Duration,
    /// The least time between two rounds.
    gap: Duration,
    wanted: Notify,
    rounds: watch::Sender<Rounds>,
}

#[derive(Default)]
struct Rounds {
    begun: u64,
    ended: u64,
    last_succeeded: bool,
}

impl Refresher {
    pub(super) fn new(period: Duration, gap: Duration) -> Self {
        Self {
            period,
            gap,
            wanted: Notify::new(),
            rounds: watch::Sender::default(),
        }
    }

    /// Rounds run in this task, not in a request's, so a caller that disconnects cannot cancel one.
    pub(super) async fn run<F>(&self, what: &str, work: impl Fn() -> F) -> Infallible
    where
        F: Future<Output = anyhow::Result<()>>,
    {
        loop {
            self.rounds.send_modify(|rounds| rounds.begun += 1);
            let outcome = timeout(ROUND, work())
                .await
                .unwrap_or_else(|late| Err(late.into()));
            if let Err(error) = &outcome {
                tracing::warn!("cannot read {what}, so what was last read stays in use: {error:#}");
            }
            self.rounds.send_modify(|rounds| {
                (rounds.ended, rounds.last_succeeded) = (rounds.begun, outcome.is_ok());
            });
            sleep(self.gap).await;
            let _ = timeout(self.period.saturating_sub(self.gap), self.wanted.notified()).await;
        }
    }

    /// Waits until `is_enough` holds after some round, or else for a whole round that begins after
    /// this call. False if that one failed.
    ///
    /// It waits out the rate limit. If it refused instead, requests with made-up key IDs could use up
    /// every round, and a token of a real new key would be refused.
    pub(super) async fn catch_up(&self, is_enough: impl Fn() -> bool) -> bool {
        let mut rounds = self.rounds.subscribe();
        let begun = rounds.borrow().begun;
        self.wanted.notify_one();
        let over = rounds.wait_for(|rounds| rounds.ended > begun || is_enough());
        let over = timeout(self.gap + 2 * ROUND, over).await;
        matches!(over, Ok(Ok(rounds)) if rounds.last_succeeded)
    }
}
