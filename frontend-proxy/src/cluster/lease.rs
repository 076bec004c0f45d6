//! A node's lease, and what it does without one.
//!
//! A node that cannot renew its lease does not know whether the database is down for all, in which
//! case it must serve on. So it asks the others. If one of them reads in the database that this node
//! has been forgotten, it is stranded: no hop finds its tunnels, and no news finds it.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;

use http::StatusCode;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use towline_shared::ApiError;

use super::Cluster;

/// In each lease.
const RENEWALS: u32 = 4;

impl Cluster {
    pub(crate) fn check_not_stranded(&self) -> Result<(), ApiError> {
        if self.is_stranded.load(Relaxed) {
            let message = "this node has lost the database, and the others have not";
            return Err(ApiError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "registry_unavailable",
                message,
            ));
        }
        Ok(())
    }

    /// Tells `steady` of each renewal, once they have gone on unbroken for a whole lease, and
    /// `stranded` when this node comes to be that.
    pub(super) async fn keep_lease(&self, steady: &Notify, stranded: &Notify) -> Infallible {
        let lease = self.limits.node_lease;
        let (mut steady_since, mut renewed) = (Instant::now(), Instant::now());
        let (pause, mut failures) = (lease / RENEWALS, 0);
        loop {
            let ask = async {
                // By failures and not by time, since a node that was frozen has only to renew.
                if failures >= RENEWALS
                    && !self.is_stranded.load(Relaxed)
                    && let Ok(Some(())) = timeout(pause, self.ask_a_peer()).await
                {
                    tracing::error!(
                        "this node has lost the database and the others have not, so it is no \
                         longer ready and sends its executors to them"
                    );
                    self.is_stranded.store(true, Relaxed);
                    stranded.notify_one();
                }
            };
            tokio::join!(sleep(pause), ask);
            self.links.prune();
            let renewal = self
                .registry
                .renew_lease(&self.id, &self.address, lease, failures > 0);
            let Ok(Ok(peers)) = timeout(pause, renewal).await else {
                failures += 1;
                continue;
            };
            failures = 0;
            *self.peers.lock() = peers;
            if self.is_stranded.swap(false, Relaxed) {
                tracing::info!("this node has the database again, and is ready");
            }
            // After the database was down every lease has run out, and no node is to blame.
            if renewed.elapsed() > lease * 3 / 4 {
                steady_since = Instant::now();
            }
            renewed = Instant::now();
            if steady_since.elapsed() > lease {
                steady.notify_one();
            }
        }
    }

    /// Each in its turn, since some may be dead or stranded too.
    async fn ask_a_peer(&self) -> Option<()> {
        let peer = {
            let mut peers = self.peers.lock();
            let peer = peers.pop()?;
            peers.insert(0, peer.clone());
            peer
        };
        self.hear_of_being_forgotten(&peer).await
    }
}
