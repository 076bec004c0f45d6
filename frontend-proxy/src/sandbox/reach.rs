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
use crate::ownership::{self, not_found};
use crate::registry::Phase;
use crate::tunnels::{BorrowedStream, Lane, Opened, Tunnel};

/// How often a node that waits for a tunnel looks for it, in case it has missed the news.
pub(super) const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// An executor's tunnel, on this node or another.
pub(super) enum AnyTunnel {
    Local(Arc<Tunnel>),
    Remote(Arc<RemoteTunnel>),
}

impl AnyTunnel {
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
    /// which before a request is sent costs only more waiting.
    pub(super) async fn reach<T, F>(
        &self,
        caller: &Caller,
        id: InstanceId,
        take: impl Fn(AnyTunnel) -> F,
    ) -> Result<T, ApiError>
    where
        F: Future<Output = Result<Option<T>, ApiError>>,
    {
        let deadline = Instant::now() + self.limits.tunnel_wait;
        let unavailable = |(reason, what)| {
            let wait = show_duration(self.limits.tunnel_wait);
            let message =
                format!("instance {id} has had {what} for {wait}; the request did not run");
            ApiError::new(reason, message)
        };
        loop {
            let tunnel = timeout_at(deadline, self.tunnel(caller, id)).await;
            let tunnel = tunnel.map_err(|_| unavailable((Reason::NoTunnel, "no tunnel")))??;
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

    async fn tunnel(&self, caller: &Caller, id: InstanceId) -> Result<AnyTunnel, ApiError> {
        loop {
            match self.tunnels.find(id) {
                Ok(tunnel) if caller.reaches(id, tunnel.tenant()) => {
                    return Ok(AnyTunnel::Local(tunnel));
                }
                Ok(_) => return Err(not_found(id)),
                Err(absence) => {
                    if let Some(cluster) = &self.cluster
                        && let Some(remote) = Box::pin(cluster.remote_tunnel(id)).await?
                    {
                        return caller
                            .reaches(id, remote.tenant())
                            .then_some(AnyTunnel::Remote(remote))
                            .ok_or_else(|| not_found(id));
                    }
                    if let Some(Phase::Failed(cause)) =
                        ownership::record(&self.registry, caller, id).await?.launch
                    {
                        let message = format!("instance {id} has failed: {cause}");
                        return Err(ApiError::new(Reason::InstanceFailed, message));
                    }
                    match self.cluster {
                        Some(_) => drop(timeout(LOOK_AGAIN, absence.ended()).await),
                        None => absence.ended().await,
                    }
                }
            }
        }
    }
}
