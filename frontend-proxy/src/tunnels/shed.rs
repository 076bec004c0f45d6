//! Letting go of every tunnel when the frontend stops.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep_until};

use super::Tunnels;

/// The pace at which executors are sent off to dial again, where the time allows.
const SPACING: Duration = Duration::from_millis(1);

impl Tunnels {
    /// Closes them one after another within `span`, so that a fleet does not arrive at the next
    /// frontend all at once.
    pub(crate) async fn shed(&self, span: Duration) {
        let (all, start) = (self.all(), Instant::now());
        let spacing = SPACING.min(span / all.len().max(1) as u32);
        let turns = all.into_iter().zip(0..).map(|(tunnel, place)| async move {
            sleep_until(start + spacing * place).await;
            tunnel.close(None);
        });
        join_all(turns).await;
    }
}
