//! Reaching an instance's executor: waiting for its tunnel and for room on it. For a connected
//! instance this does not touch the registry.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};
use towline_shared::api::Feature;
use towline_shared::units::show_duration;
use towline_shared::{ApiError, InstanceId, Reason};

use super::Sandboxes;
use crate::auth::Caller;
use crate::cluster::{Purpose, RemoteTunnel};
use crate::lives;
use crate::ownership::{self, not_found};
use crate::registry::Phase;
use crate::tunnels::{BorrowedStream, Lane, Opened, Owner, Tunnel};

/// How often a node that waits for a tunnel looks for it, in case it has missed the news.
pub(super) const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// An executor's tunnel, on this node or another.
pub(super) enum AnyTunnel {
    Local(Arc<Tunnel>),
    Remote(Arc<RemoteTunnel>),
}

impl AnyTunnel {
    fn owner(&self) -> &Owner {
        match self {
            Self::Local(tunnel) => tunnel.owner(),
            Self::Remote(remote) => remote.owner(),
        }
    }

    pub(super) fn require(&self, features: &[Feature]) -> Result<(), ApiError> {
        features.iter().try_for_each(|&feature| match self {
            Self::Local(tunnel) => tunnel.require(feature),
            Self::Remote(remote) => remote.require(feature),
        })
    }

    pub(super) async fn borrow_stream(self, lane: Lane) -> Option<BorrowedStream> {
        match self {
            Self::Local(tunnel) => tunnel.borrow_stream(lane).await,
            Self::Remote(remote) => {
                Box::pin(async {
                    BorrowedStream::once(remote.open(Purpose::Request, lane).await?).await
                })
                .await
            }
        }
    }

    /// A stream for a tether.
    pub(super) async fn open(&self, lane: Lane) -> Option<Opened> {
        match self {
            Self::Local(tunnel) => tunnel.open(lane).await,
            Self::Remote(remote) => Box::pin(remote.open(Purpose::Tether, lane)).await,
        }
    }
}

impl Sandboxes {
    /// What `take` gets from the instance's tunnel. `None` from it means that the tunnel has ended,
    /// which before a request is sent costs only more waiting. A sandbox that stopped when it was idle
    /// is woken if `wakes`, and the wait for its tunnel then starts afresh.
    pub(super) async fn reach<T, F>(
        &self,
        caller: &Caller,
        id: InstanceId,
        wakes: bool,
        take: impl Fn(AnyTunnel) -> F,
    ) -> Result<T, ApiError>
    where
        F: Future<Output = Result<Option<T>, ApiError>>,
    {
        let mut deadline = Instant::now() + self.limits.tunnel_wait;
        let unavailable = |(reason, what)| {
            let wait = show_duration(self.limits.tunnel_wait);
            let message =
                format!("instance {id} has had {what} for {wait}; the request did not run");
            ApiError::new(reason, message)
        };
        loop {
            let tunnel = timeout_at(deadline, self.tunnel(caller, id, wakes)).await;
            let tunnel = tunnel.map_err(|_| unavailable((Reason::NoTunnel, "no tunnel")))??;
            let Some(tunnel) = tunnel else {
                Box::pin(self.wake(caller, id)).await?;
                deadline = Instant::now() + self.limits.tunnel_wait;
                continue;
            };
            // Whichever took most of the wait is to blame.
            let lack = match Instant::now() + self.limits.tunnel_wait / 2 < deadline {
                true => (Reason::NoFreeStream, "no free stream"),
                false => (Reason::NoTunnel, "no tunnel that answers"),
            };
            let taken = timeout_at(deadline, take(tunnel)).await;
            if let Some(taken) = taken.map_err(|_| unavailable(lack))?? {
                return Ok(taken);
            }
        }
    }

    /// The boot ID of the executor that has the instance's tunnel now.
    pub(crate) async fn boot_id(&self, id: InstanceId) -> Option<String> {
        Some(match self.present_tunnel(id).await? {
            AnyTunnel::Local(tunnel) => tunnel.boot_id().to_owned(),
            AnyTunnel::Remote(remote) => remote.boot_id().to_owned(),
        })
    }

    /// Refuses if the instance has a tunnel now, and its executor lacks `feature`.
    pub(crate) async fn require_now(
        &self,
        id: InstanceId,
        feature: Feature,
    ) -> Result<(), ApiError> {
        let tunnel = self.present_tunnel(id).await;
        tunnel.map_or(Ok(()), |tunnel| tunnel.require(&[feature]))
    }

    async fn present_tunnel(&self, id: InstanceId) -> Option<AnyTunnel> {
        if let Some(tunnel) = self.tunnels.get(id) {
            return Some(AnyTunnel::Local(tunnel));
        }
        let remote = self.cluster.as_ref()?.remote_tunnel(id).await;
        remote.ok()?.map(AnyTunnel::Remote)
    }

    /// `None` for a sandbox that is to be woken, or is waking.
    async fn tunnel(
        &self,
        caller: &Caller,
        id: InstanceId,
        wakes: bool,
    ) -> Result<Option<AnyTunnel>, ApiError> {
        let tunnel = loop {
            let absence = match self.tunnels.find(id) {
                Ok(tunnel) => break AnyTunnel::Local(tunnel),
                Err(absence) => absence,
            };
            if let Some(cluster) = &self.cluster
                && let Some(remote) = Box::pin(cluster.remote_tunnel(id)).await?
            {
                break AnyTunnel::Remote(remote);
            }
            let mut changes = self.registry.launch_changes();
            let record = Box::pin(ownership::record(&self.registry, caller, id)).await?;
            let Some(life) = record.launch else {
                match self.cluster {
                    Some(_) => drop(timeout(LOOK_AGAIN, absence.ended()).await),
                    None => absence.ended().await,
                }
                continue;
            };
            let is_waking = match life.phase {
                Phase::Idling | Phase::Idle => true,
                Phase::Starting | Phase::Booting => life.idle_stop.is_some(),
                _ => false,
            };
            // A boot's own requests cannot wait for its end.
            if is_waking && wakes && !caller.is_frontend() {
                return Ok(None);
            }
            if let Some(refusal) = lives::refusal(id, &life) {
                return Err(refusal);
            }
            tokio::select! {
                () = absence.ended() => {}
                () = changes.of_or_soon(id) => {}
            }
        };
        match tunnel.owner().0.get() {
            Some(tenant) if !caller.reaches(id, tenant) => return Err(not_found(id)),
            None if !caller.is_frontend() => {
                let record = Box::pin(ownership::record(&self.registry, caller, id)).await?;
                let _ = tunnel.owner().0.set(record.tenant);
            }
            _ => {}
        }
        Ok(Some(tunnel))
    }
}
