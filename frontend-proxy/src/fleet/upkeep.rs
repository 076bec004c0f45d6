//! What happens to instances as time passes.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use towline_shared::ApiError;

use super::Fleet;
use crate::registry::End;

const TICK: Duration = Duration::from_millis(500);
const PRUNING_PERIOD: Duration = Duration::from_secs(3600);

impl Fleet {
    /// A failure of the registry is logged there, and the next round tries again.
    pub(crate) async fn upkeep(&self) -> Infallible {
        let prune = async {
            loop {
                let _ = self.registry.prune().await;
                sleep(PRUNING_PERIOD).await;
            }
        };
        // With no driver anywhere, a stop would take a sandbox out of use and never end.
        let may_stop = self.launcher.is_some() || self.cluster.is_some();
        tokio::select! {
            never = self.follow_lifetimes() => never,
            never = self.stop_idle_sandboxes(), if may_stop => never,
            never = self.stop_overdue_sandboxes(), if may_stop => never,
            never = prune => never,
        }
    }

    async fn follow_lifetimes(&self) -> Infallible {
        let absence = self.limits.join_key_absence;
        // Absence counts only while this frontend is up.
        let mut next_roll_call = Instant::now() + absence;
        loop {
            let _ = self.remove_expired().await;
            sleep(TICK).await;
            self.registry.write_last_seen().await;
            if Instant::now() >= next_roll_call {
                let _ = self.remove_absent(Timestamp::now() - absence).await;
                next_roll_call = Instant::now() + absence / 20;
            }
        }
    }

    async fn remove_expired(&self) -> Result<(), ApiError> {
        let expired = self.registry.expired().await?;
        // Together, since each waits for its executor to hang up.
        let removals = expired.into_iter().map(|id| self.remove(id, End::Expired));
        stream::iter(removals).buffer_unordered(16).count().await;
        Ok(())
    }

    async fn remove_absent(&self, since: Timestamp) -> Result<(), ApiError> {
        for id in self.registry.enrolled_and_unseen(since).await? {
            if !self.tunnels.lists(id) && !self.registry.has_unwritten_last_seen(id) {
                self.remove(id, End::Lapsed).await?;
            }
        }
        Ok(())
    }
}
