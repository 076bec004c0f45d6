//! Stopping sandboxes that have been idle for their `idle_stop`. The node that holds a tunnel decides,
//! since every request passes there.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::HeaderMap;
use tokio::time::{sleep, timeout};
use towline_shared::api::Feature;
use towline_shared::api::stats::TURNS;

use super::Fleet;
use crate::auth::Caller;
use crate::registry::Phase;
use crate::tunnels::Tunnel;

const TICK: Duration = Duration::from_millis(500);
/// A sandbox that takes longer to say whether a turn is running is asked again in the next round.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

impl Fleet {
    /// A failure of the registry is logged there, and the next round tries again.
    pub(super) async fn stop_idle_sandboxes(&self) -> Infallible {
        loop {
            sleep(TICK).await;
            let due = self.registry.due_to_idle().await.unwrap_or_default();
            let held = due.into_iter().filter_map(|(id, limit)| {
                let tunnel = self.tunnels.get(id)?;
                (tunnel.activity().idle_time() >= limit).then(|| self.stop_if_idle(tunnel, limit))
            });
            let held: Vec<_> = held.collect();
            stream::iter(held).buffer_unordered(64).count().await;
        }
    }

    async fn stop_if_idle(&self, tunnel: Arc<Tunnel>, limit: Duration) -> Option<()> {
        let id = tunnel.instance();
        if tunnel.require(Feature::STATS).is_ok() {
            let sandbox = self.sandboxes.get(Arc::new(Caller::frontend()), id);
            let turns = sandbox.call(&TURNS, &[], &(), HeaderMap::new(), &());
            let turns = timeout(ANSWER_TIMEOUT, turns).await.ok()?.ok()?.ok()?;
            let ago = turns.idle_seconds.map(Duration::try_from_secs_f64);
            if let Some(Ok(ago)) = ago {
                tunnel.activity().note(ago);
            }
        }
        // From here on requests wait, and then find that they must wake it. If the row does not
        // change, the executor dials again and serves them.
        tunnel.turn_away_if_idle(limit).then_some(())?;
        let idling = self
            .registry
            .advance_launch(id, Phase::Ready, Phase::Idling, "");
        if matches!(idling.await, Ok(true)) {
            tracing::info!(instance = %id, "stopping an idle sandbox");
        }
        tunnel.close(None);
        Some(())
    }
}
