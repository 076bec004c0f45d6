//! Several frontends on one PostgreSQL.
//!
//! Each is a node with a lease. A tunnel's row names its node and an epoch, and a node that does not
//! hold a tunnel reaches it by one [`hop`] over a [`link`] to the node that does. A hop is a plain
//! stream, so every request and tether crosses it unchanged.

mod claim;
mod hop;
mod lease;
mod link;
mod ration;
mod upkeep;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32};

use parking_lot::Mutex;
use towline_shared::{ApiError, InstanceId};

pub(crate) use claim::Claim;
pub(crate) use hop::{Purpose, RemoteTunnel};
use link::Links;
pub(crate) use link::is_node;

use crate::registry::{News, Node, Registry};
use crate::settings::Limits;
use crate::tunnels::{Authority, Tunnels};

/// The other nodes' tunnels that are remembered. When this fills up, it starts afresh.
const MAX_REMOTE_TUNNELS: usize = 200_000;

pub(crate) struct Cluster {
    id: String,
    /// Where other nodes reach this one's tunnel port.
    address: String,
    registry: Registry,
    tunnels: Arc<Tunnels>,
    links: Arc<Links>,
    remote_tunnels: Mutex<HashMap<InstanceId, Arc<RemoteTunnel>>>,
    /// Some of the other nodes, as of the last renewal of the lease.
    peers: Mutex<Vec<Node>>,
    /// How many renewals of the lease have failed since the last that did not.
    failures: AtomicU32,
    is_stranded: AtomicBool,
    /// Whether the last search for the primary found a server, but none that takes writes.
    finds_only_read_only: AtomicBool,
    limits: Limits,
}

impl Cluster {
    /// `None` for a registry that cannot be shared.
    pub(crate) async fn join(
        registry: &Registry,
        authority: &Authority,
        tunnels: Arc<Tunnels>,
        address: String,
        limits: Limits,
    ) -> anyhow::Result<Option<Arc<Self>>> {
        if !registry.is_shared() {
            return Ok(None);
        }
        let secret = registry.secret("nodes").await?;
        let links = Arc::new(Links::new(authority, secret)?);
        let id = uuid::Uuid::new_v4().to_string();
        let peers = registry
            .renew_lease(&id, &address, limits.node_lease, false)
            .await?;
        tracing::info!(node = id, address, "joined the cluster");
        Ok(Some(Arc::new(Self {
            id,
            address,
            registry: registry.clone(),
            tunnels,
            links,
            remote_tunnels: Mutex::default(),
            peers: Mutex::new(peers),
            failures: AtomicU32::new(0),
            is_stranded: AtomicBool::new(false),
            finds_only_read_only: AtomicBool::new(false),
            limits,
        })))
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    pub(crate) async fn leave(&self) {
        let _ = self.registry.forget_nodes(Some(&self.id)).await;
    }

    /// Tells the others of a tunnel that is ready for their hops.
    pub(crate) async fn announce(&self, instance: InstanceId, epoch: i64, boot_id: &str) {
        self.registry
            .announce(&News::Moved {
                instance,
                epoch,
                boot_id: boot_id.to_owned(),
            })
            .await;
    }

    /// The instance's tunnel, if another node holds it. One that is known needs no database, even after
    /// a failure, if the database cannot say better.
    pub(crate) async fn remote_tunnel(
        &self,
        id: InstanceId,
    ) -> Result<Option<Arc<RemoteTunnel>>, ApiError> {
        let known = || self.remote_tunnels.lock().get(&id).cloned();
        if let Some(known) = known().filter(|remote| !remote.is_in_doubt()) {
            return Ok(Some(known));
        }
        let found = match self.registry.whereabouts(id).await {
            Ok(found) => found.filter(|found| found.node != self.id),
            // Another request may have found it meanwhile.
            Err(error) => return known().map(Some).ok_or(error),
        };
        let Some(found) = found else {
            self.forget(id, i64::MAX);
            return Ok(None);
        };
        let mut remote_tunnels = self.remote_tunnels.lock();
        if remote_tunnels.len() >= MAX_REMOTE_TUNNELS {
            remote_tunnels.clear();
        }
        let remote = Arc::new(RemoteTunnel::new(id, found, self.links.clone()));
        match remote_tunnels
            .get(&id)
            .filter(|same| same.epoch() == remote.epoch())
        {
            Some(same) => Ok(Some(same.clone())),
            None => {
                remote_tunnels
                    .insert(id, remote.clone())
                    .inspect(|old| old.abandon());
                Ok(Some(remote))
            }
        }
    }

    /// Forgets the instance's tunnel on another node, if that is from before `epoch`.
    pub(crate) fn forget(&self, id: InstanceId, epoch: i64) {
        let mut remote_tunnels = self.remote_tunnels.lock();
        if remote_tunnels
            .get(&id)
            .is_some_and(|remote| remote.epoch() < epoch)
        {
            remote_tunnels
                .remove(&id)
                .inspect(|remote| remote.abandon());
        }
    }
}
