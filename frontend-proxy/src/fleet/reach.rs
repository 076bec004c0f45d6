//! Reaching an instance's executor: waiting for its tunnel and for room on it. For a connected
//! instance this does not touch the registry.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};
use towline_shared::tunnel::handshake::Feature;
use towline_shared::units::show_duration;
use towline_shared::{ApiError, InstanceId, Reason};

use super::{Fleet, not_found};
use crate::auth::Caller;
use crate::cluster::{Purpose, Route};
use crate::metrics::Census;
use crate::registry::Phase;
use crate::tunnels::{Lease, Line, Opened, Tunnel};

/// How often a node that waits for a tunnel looks for it, in case it has missed the news.
pub(super) const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// The way to an executor.
pub(super) enum Way {
    Here(Arc<Tunnel>),
    Hop(Arc<Route>),
}

impl Way {
    pub(super) fn require(&self, features: &[Feature]) -> Result<(), ApiError> {
        features.iter().try_for_each(|&feature| match self {
            Self::Here(tunnel) => tunnel.require(feature),
            Self::Hop(route) => route.require(feature),
        })
    }

    async fn lease(self, line: Line) -> Option<Lease> {
        let purpose = if line == Line::Urgent {
            Purpose::UrgentRequest
        } else {
            Purpose::Request
        };
        match self {
            Self::Here(tunnel) => tunnel.lease(line).await,
            Self::Hop(route) => {
                Box::pin(async { Lease::once(route.open(purpose).await?).await }).await
            }
        }
    }

    /// A stream for a tether.
    pub(super) async fn open(&self) -> Option<Opened> {
        match self {
            Self::Here(tunnel) => tunnel.open(Line::Ordinary).await,
            Self::Hop(route) => route.open(Purpose::Tether).await,
        }
    }
}

impl Fleet {
    /// Whether the API's public URL has a path, which an ingress takes off.
    pub(crate) fn is_under_prefix(&self) -> bool {
        self.is_under_prefix
    }

    pub(crate) fn census(&self) -> Census {
        self.tunnels.census()
    }

    /// The right to one request on a stream of the tunnel.
    pub(crate) async fn lease(
        &self,
        caller: &Caller,
        id: InstanceId,
        needs: impl AsRef<[Feature]>,
        line: Line,
    ) -> Result<Lease, ApiError> {
        let needs = needs.as_ref();
        self.reach(caller, id, |tunnel| async move {
            tunnel.require(needs)?;
            Ok(tunnel.lease(line).await)
        })
        .await
    }

    /// What `take` gets from the instance's tunnel. `None` from it means that the tunnel has ended,
    /// which before a request is sent costs only more waiting.
    pub(super) async fn reach<T, F>(
        &self,
        caller: &Caller,
        id: InstanceId,
        take: impl Fn(Way) -> F,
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

    async fn tunnel(&self, caller: &Caller, id: InstanceId) -> Result<Way, ApiError> {
        loop {
            match self.tunnels.find(id) {
                Ok(tunnel) if caller.reaches(id, tunnel.tenant()) => return Ok(Way::Here(tunnel)),
                Ok(_) => return Err(not_found(id)),
                Err(absence) => {
                    if let Some(cluster) = &self.cluster
                        && let Some(route) = Box::pin(cluster.route(id)).await?
                    {
                        return caller
                            .reaches(id, route.tenant())
                            .then_some(Way::Hop(route))
                            .ok_or_else(|| not_found(id));
                    }
                    if let Some(Phase::Failed(cause)) = self.record(caller, id).await?.launch {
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
