//! Retrying transient errors, until no progress has been made for a set time.

use std::time::{Duration, Instant};

use towline_shared::units::{parse_duration, show_duration};

use super::error::is_transient;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct RetryPolicy {
    /// How long to keep trying after a cut while nothing more gets through
    #[arg(long, default_value = "2m", value_parser = parse_duration, value_name = "TIME")]
    retry_for: Duration,
}

pub(crate) struct Retry {
    limit: Duration,
    furthest: u64,
    stuck_since: Option<Instant>,
}

impl RetryPolicy {
    pub(crate) fn start(self) -> Retry {
        Retry {
            limit: self.retry_for,
            furthest: 0,
            stuck_since: None,
        }
    }
}

impl Retry {
    /// Returns when it is time for another attempt, or gives `error` back. `reached` is how far the
    /// work has come, in any unit.
    pub(crate) async fn wait_after(
        &mut self,
        error: anyhow::Error,
        reached: u64,
    ) -> anyhow::Result<()> {
        if !is_transient(&error) {
            return Err(error);
        }
        if reached > self.furthest {
            (self.furthest, self.stuck_since) = (reached, None);
        }
        let stuck = self.stuck_since.get_or_insert_with(Instant::now).elapsed();
        if stuck >= self.limit {
            return Err(error.context(format!("gave up after {}", show_duration(self.limit))));
        }
        tokio::time::sleep(stuck.clamp(FIRST_PAUSE, LONGEST_PAUSE)).await;
        Ok(())
    }
}
