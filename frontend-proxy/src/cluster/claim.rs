//! Putting this node on record as the holder of a tunnel that is about to start.

use std::sync::Arc;

use towline_shared::tunnel::handshake::Hello;
use towline_shared::{ApiError, InstanceId, Reason};

use super::Cluster;

/// Dropping it gives the instance up. If a dead executor stayed on record, the one that it was to
/// replace would be refused for good.
pub(crate) struct Claim {
    /// `None` once it is kept.
    cluster: Option<Arc<Cluster>>,
    instance: InstanceId,
    epoch: i64,
}

impl Cluster {
    /// Fails if the instance has been claimed since the epoch `after`.
    pub(crate) async fn claim(
        self: &Arc<Self>,
        hello: &Hello,
        after: i64,
    ) -> Result<Claim, ApiError> {
        let (cluster, hello) = (self.clone(), hello.clone());
        // In a task of its own, since the database goes on with it even if the executor hangs up.
        let claim = tokio::spawn(async move {
            let epoch = cluster
                .registry
                .claim_tunnel(&cluster.id, &hello, after)
                .await?;
            let epoch = epoch.ok_or_else(|| {
                let message = "the instance or its tunnel changed during the handshake";
                ApiError::new(Reason::InstanceChanged, message)
            })?;
            Ok(Claim {
                cluster: Some(cluster),
                instance: hello.instance,
                epoch,
            })
        });
        claim.await.map_err(ApiError::internal)?
    }
}

impl Claim {
    pub(crate) fn epoch(&self) -> i64 {
        self.epoch
    }

    /// For a tunnel that has started, whose end gives the instance up.
    pub(crate) fn keep(mut self) {
        self.cluster = None;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(cluster) = self.cluster.take() {
            let (instance, epoch) = (self.instance, self.epoch);
            tokio::spawn(async move { cluster.registry.release_tunnel(instance, epoch).await });
        }
    }
}
