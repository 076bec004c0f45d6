//! The bar of one transfer. It draws only on a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::client::RetryPolicy;
use crate::output::clean;

const WITH_TOTAL: &str =
    "{prefix:20!} {wide_bar} {percent:>3}% {bytes:>11} {bytes_per_sec:>13} {msg}{eta:>3} left";
const WITHOUT_TOTAL: &str = "{prefix:20!} {spinner} {bytes:>11} {bytes_per_sec:>13} {msg}{elapsed}";
const FINISHED: &str = "{prefix:20!} {bytes:>11} in {elapsed}, {bytes_per_sec}";

pub(super) struct Progress {
    pub(super) bar: ProgressBar,
    retry_policy: RetryPolicy,
}

impl Progress {
    pub(super) fn new(name: &str, is_quiet: bool, retry_policy: RetryPolicy) -> Self {
        let bar = if is_quiet {
            ProgressBar::hidden()
        } else {
            ProgressBar::no_length()
        };
        let bar = bar
            .with_style(style(WITHOUT_TOTAL))
            .with_prefix(clean(name))
            .with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Self { bar, retry_policy }
    }

    /// Bytes that were there already do not count towards the rate.
    pub(super) fn start_at(&self, position: u64) {
        self.bar.set_message("");
        self.bar.set_position(position);
        self.bar.reset_eta();
    }

    /// Runs `attempt` until it succeeds, or fails for good.
    pub(super) async fn with_retries<T>(
        &self,
        mut attempt: impl AsyncFnMut() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut retry = self.retry_policy.start();
        loop {
            match attempt().await {
                Ok(done) => return Ok(done),
                Err(error) => {
                    self.bar.set_message("reconnecting, ");
                    retry.wait_after(error, self.bar.position()).await?;
                }
            }
        }
    }

    pub(super) fn finish(&self) {
        self.bar.set_style(style(FINISHED));
        self.bar.abandon();
        if !self.bar.is_hidden() {
            // The bar leaves the cursor at the end of its line.
            crate::output::note("");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if !self.bar.is_finished() {
            self.bar.finish_and_clear();
        }
    }
}

pub(super) fn set_total(bar: &ProgressBar, total: u64) {
    bar.set_length(total);
    if !bar.is_finished() {
        bar.set_style(style(WITH_TOTAL));
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are valid")
}
