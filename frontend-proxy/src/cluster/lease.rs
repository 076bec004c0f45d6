//! A node's lease, and what it does without one.
//!
//! A node that cannot renew its lease does not know whether the database is down for all, in which
//! case it must serve on. So it asks the others. If one of them reads in the database that this node
//! has been forgotten, it is stranded: no hop finds its tunnels, and no news finds it.
//!
//! Each failure also starts a search for the primary, in case there has been a failover.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use towline_shared::{ApiError, Reason};

use super::Cluster;
use crate::registry::Outage;

/// In each lease.
const RENEWALS: u32 = 4;

impl Cluster {
    pub(crate) fn check_not_stranded(&self) -> Result<(), ApiError> {
        // Not at the first failure, so that a quick failover takes no node out of service.
        let has_failed = self.failures.load(Relaxed) >= RENEWALS / 2;
        let message = if self.is_stranded.load(Relaxed) {
            "this node has lost the database, and the others have not"
        } else if has_failed && self.finds_only_read_only.load(Relaxed) {
            "this node reaches only a read-only database server"
        } else {
            return Ok(());
        };
        Err(ApiError::new(Reason::RegistryUnavailable, message))
    }

    /// Tells `steady` of each renewal, once they have gone on unbroken for a whole lease, and
    /// `stranded` when this node comes to be that.
    pub(super) async fn keep_lease(&self, steady: &Notify, stranded: &Notify) -> Infallible {
        let failed = Notify::new();
        let look_for_primary = async {
            loop {
                failed.notified().await;
                let is_read_only = self.registry.follow_primary().await == Err(Outage::ReadOnly);
                self.finds_only_read_only.store(is_read_only, Relaxed);
            }
        };
        tokio::select! {
            never = self.renew(steady, stranded, &failed) => never,
            never = look_for_primary => never,
        }
    }

    async fn renew(&self, steady: &Notify, stranded: &Notify, failed: &Notify) -> Infallible {
        let lease = self.limits.node_lease;
        let (mut steady_since, mut renewed) = (Instant::now(), Instant::now());
        let pause = lease / RENEWALS;
        loop {
            let failures = self.failures.load(Relaxed);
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
                self.failures.fetch_add(1, Relaxed);
                failed.notify_one();
                continue;
            };
            self.failures.store(0, Relaxed);
            self.finds_only_read_only.store(false, Relaxed);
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
