//! Letting go of every tunnel when the frontend stops or steps aside.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::Tunnels;

/// The pace at which executors are sent off to dial again, where the time allows.
const SPACING: Duration = Duration::from_millis(1);

impl Tunnels {
    /// Closes them one after another, so that a fleet does not arrive at the next frontend all at
    /// once. Requests from other nodes get `grace` to finish, and none is turned away for long enough
    /// to use up its `tunnel_wait`.
    pub(crate) async fn drain(&self, grace: Duration, tunnel_wait: Duration) {
        let last_call = grace - (tunnel_wait / 2).min(grace / 2);
        let (all, start) = (self.all(), Instant::now());
        let spacing = SPACING.min(grace / 2 / all.len().max(1) as u32);
        let turns = all.into_iter().zip(0..).map(|(tunnel, place)| async move {
            sleep_until(start + spacing * place).await;
            let guests = tunnel.guests();
            guests.close();
            // A moment with none is waited for first, since those who are turned away must wait
            // for the slowest of the rest.
            let _ = timeout_at(start + last_call, guests.wait()).await;
            tunnel.turn_away();
            let _ = timeout_at(start + grace, guests.wait()).await;
            tunnel.close(None);
        });
        join_all(turns).await;
    }
}
