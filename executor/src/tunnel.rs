//! Keeping a tunnel up.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use towline_shared::daemon::supervisor;
use towline_shared::tunnel::{Ending, Goodbye};

use crate::Exit;
use crate::dial::{Dialer, Failure};
use crate::streams::Streams;

/// Dials, serves and dials again, until `stop` or a goodbye that is final. After `stop`, a
/// tunnel that is up stays until `hang_up`.
pub(crate) async fn maintain(
    dialer: &mut Dialer,
    streams: &Arc<Streams>,
    stop: &CancellationToken,
    hang_up: &CancellationToken,
    longest_pause: Duration,
) -> Exit {
    let mut backoff = Backoff::up_to(longest_pause);
    let mut last_complaint = String::new();
    loop {
        let Some(dialled) = stop.run_until_cancelled(dialer.dial()).await else {
            return Exit::Stopped;
        };
        let failure = match dialled {
            Err(failure) => failure,
            Ok(driver) => {
                last_complaint.clear();
                supervisor::status("tunnel up");
                let since = Instant::now();
                let accept = |stream| streams.accept(stream);
                let ending = driver
                    .run_executor(streams.buffers.clone(), accept, hang_up.cancelled())
                    .await;
                backoff.note_uptime(since.elapsed());
                match ending {
                    // These outrank a stop, after which a supervisor may start the executor again.
                    Ending::Goodbye(goodbye @ (Goodbye::Deleted | Goodbye::Replaced)) => {
                        Failure::Dismissed(goodbye)
                    }
                    _ if stop.is_cancelled() => return Exit::Stopped,
                    Ending::Goodbye(goodbye) => Failure::Dismissed(goodbye),
                    lost => Failure::Unreachable(anyhow::anyhow!("tunnel down: {lost}")),
                }
            }
        };
        let (complaint, pause) = match failure {
            Failure::Dismissed(goodbye @ Goodbye::Deleted) => {
                tracing::info!("exiting: {goodbye}");
                supervisor::status(&goodbye.to_string());
                return Exit::Deleted;
            }
            Failure::Dismissed(goodbye @ Goodbye::Replaced) => {
                tracing::error!("exiting: {goodbye}. Give each sandbox an instance of its own");
                supervisor::status(&goodbye.to_string());
                return Exit::Replaced;
            }
            Failure::Dismissed(goodbye @ Goodbye::Rotated) => (
                format!(
                    "{goodbye}, so this one will be refused. Restart the executor with the new one"
                ),
                Backoff::after_refusal(),
            ),
            Failure::Refused(error) => (format!("{error:#}"), Backoff::after_refusal()),
            Failure::Unreachable(error) => (format!("{error:#}"), backoff.next()),
        };
        if complaint != last_complaint {
            tracing::warn!(retrying = true, "{complaint}");
            supervisor::status(&complaint);
            last_complaint = complaint;
        }
        stop.run_until_cancelled(sleep(pause)).await;
    }
}

/// The pauses between attempts: none at first, then doubling, each at a random share of its bound
/// so that a fleet does not return in step.
struct Backoff {
    bound: Duration,
    longest: Duration,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(100);
    /// A refusal is retried, since a frontend that has lost its database may get it back.
    const REFUSED: Duration = Duration::from_secs(30);

    fn up_to(longest: Duration) -> Self {
        Self {
            bound: Duration::ZERO,
            longest,
        }
    }

    fn next(&mut self) -> Duration {
        let pause = Self::jitter(self.bound);
        self.bound = self
            .bound
            .saturating_mul(2)
            .max(Self::FIRST)
            .min(self.longest);
        pause
    }

    fn after_refusal() -> Duration {
        Self::jitter(Self::REFUSED)
    }

    /// A tunnel that drops within two of the longest pauses does not reset them.
    fn note_uptime(&mut self, uptime: Duration) {
        if uptime / 2 >= self.longest {
            self.bound = Duration::ZERO;
        }
    }

    fn jitter(bound: Duration) -> Duration {
        bound.mul_f64(rand::random_range(0.5..=1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_starts_at_once_is_capped_and_resets_only_after_a_steady_tunnel() {
        let longest = Duration::from_secs(5);
        let mut backoff = Backoff::up_to(longest);
        assert_eq!(backoff.next(), Duration::ZERO);
        assert!((0..20).all(|_| backoff.next() <= longest));
        backoff.note_uptime(Duration::from_secs(1));
        assert!(backoff.next() >= longest / 2);
        backoff.note_uptime(2 * longest);
        assert_eq!(backoff.next(), Duration::ZERO);
    }
}
