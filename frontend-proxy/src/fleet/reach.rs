//! Reaching an instance's executor: waiting for its tunnel and for room on it. For a connected
//! instance this does not touch the registry.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http::header::{CONNECTION, UPGRADE};
use http::{Request, StatusCode};
use serde::Deserialize;
use tokio::time::{Instant, timeout, timeout_at};
use towline_shared::limits::MAX_HEAD_SIZE;
use towline_shared::tunnel::handshake::Feature;
use towline_shared::tunnel::tether::{Carried, Carrier, Opening, Tether};
use towline_shared::units::show_duration;
use towline_shared::websocket::{Raw, RawUpgrade};
use towline_shared::{ApiError, InstanceId, body};

use super::{Fleet, not_found};
use crate::auth::Caller;
use crate::cluster::{Purpose, Route};
use crate::metrics::Census;
use crate::registry::Phase;
use crate::tunnels::{Lease, Line, Opened, Tunnel, explain, unacceptable, upgraded};

/// How often a node that waits for a tunnel looks for it, in case it has missed the news.
const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// The way to an executor.
enum Way {
    Here(Arc<Tunnel>),
    Hop(Arc<Route>),
}

impl Way {
    fn require(&self, feature: Feature) -> Result<(), ApiError> {
        match self {
            Self::Here(tunnel) => tunnel.require(feature),
            Self::Hop(route) => route.require(feature),
        }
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
    async fn open(&self) -> Option<Opened> {
        match self {
            Self::Here(tunnel) => tunnel.open(Line::Ordinary).await,
            Self::Hop(route) => route.open(Purpose::Tether).await,
        }
    }
}

impl Fleet {
    pub(crate) fn census(&self) -> Census {
        self.tunnels.census()
    }

    /// The right to one request on a stream of the tunnel.
    pub(crate) async fn lease(
        &self,
        caller: &Caller,
        id: InstanceId,
        feature: Feature,
        line: Line,
    ) -> Result<Lease, ApiError> {
        self.reach(caller, id, |tunnel| async move {
            tunnel.require(feature)?;
            Ok(tunnel.lease(line).await)
        })
        .await
    }

    /// The right to one request on a tether, which goes on over the executor's next tunnel if that
    /// comes within the wait.
    pub(crate) async fn tether(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        id: InstanceId,
        feature: Feature,
    ) -> Result<Lease, ApiError> {
        let first = self.reach(caller, id, |tunnel| async move {
            tunnel.require(feature)?;
            Ok(tunnel.open().await)
        });
        let (first, (tether, carrier)) = (first.await?, Tether::new());
        let (fleet, caller) = (self.clone(), caller.clone());
        tokio::spawn(async move {
            // An executor that never confirms the end must not keep the stream and its buffers.
            let overdue = async {
                carrier.abandoned().await;
                tokio::time::sleep(fleet.limits.stall_timeout).await;
            };
            tokio::select! {
                biased;
                () = fleet.carry(&carrier, first, caller, id) => {}
                () = overdue => {}
            }
        });
        Lease::on(tether)
            .await
            .ok_or_else(|| ApiError::internal("a new tether takes no request"))
    }

    /// A raw stream to one of the executor's `/raw` routes, which only the frontend calls.
    pub(crate) async fn open(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        id: InstanceId,
        feature: Feature,
        target: &str,
    ) -> Result<Raw, ApiError> {
        #[derive(Deserialize)]
        struct Refusal {
            message: String,
        }

        let request = Request::get(target)
            .header(CONNECTION, "upgrade")
            .header(UPGRADE, RawUpgrade::PROTOCOL);
        let request = request.body(Body::empty()).map_err(ApiError::internal)?;
        let answer = self
            .tether(caller, id, feature)
            .await?
            .send(request)
            .await
            .map_err(explain)?;
        if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
            return upgraded(answer).await.map_err(explain);
        }
        let refusal = body::read(Body::new(answer.into_body()), MAX_HEAD_SIZE as u64).await;
        let Refusal { message } = refusal
            .and_then(|json| body::parse_json(&json))
            .map_err(unacceptable)?;
        Err(ApiError::new(
            StatusCode::BAD_GATEWAY,
            "refused_by_sandbox",
            message,
        ))
    }

    async fn carry(
        &self,
        carrier: &Carrier,
        mut opened: Opened,
        caller: Arc<Caller>,
        id: InstanceId,
    ) {
        // The executor may notice a cut a whole timeout before the frontend does.
        let mut opening = Opening::new(self.limits.tunnel_timeout + self.limits.tunnel_wait);
        loop {
            let Opened {
                stream,
                boot_id,
                permit,
            } = opened;
            if carrier
                .carry(stream, opening.is_first, opening.encode())
                .await
                == Carried::ToTheEnd
            {
                return;
            }
            drop(permit);
            opening.is_first = false;
            let cut = Instant::now();
            opened = loop {
                match self
                    .reach(&caller, id, |tunnel| async move { Ok(tunnel.open().await) })
                    .await
                {
                    Ok(next) if next.boot_id == boot_id => break next,
                    Err(error)
                        if error.reason() == "registry_unavailable"
                            && cut.elapsed() < self.limits.tunnel_wait =>
                    {
                        tokio::time::sleep(LOOK_AGAIN).await;
                    }
                    _ => return,
                }
            };
            // An executor that resets every stream must not make this spin.
            tokio::time::sleep_until(cut + Duration::from_millis(20)).await;
        }
    }

    /// What `take` gets from the instance's tunnel. `None` from it means that the tunnel has ended,
    /// which before a request is sent costs only more waiting.
    async fn reach<T, F>(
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
            ApiError::new(StatusCode::SERVICE_UNAVAILABLE, reason, message)
        };
        let mut lack = ("no_free_stream", "no free stream");
        loop {
            let tunnel = timeout_at(deadline, self.tunnel(caller, id)).await;
            let tunnel = tunnel.map_err(|_| unavailable(("no_tunnel", "no tunnel")))??;
            let taken = timeout_at(deadline, take(tunnel)).await;
            match taken.map_err(|_| unavailable(lack))?? {
                Some(taken) => return Ok(taken),
                None => lack = ("no_tunnel", "no tunnel that answers"),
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
                    if let Some(Phase::Failed(cause)) = self.get(caller, id).await?.record.launch {
                        let message = format!("instance {id} has failed: {cause}");
                        return Err(ApiError::new(
                            StatusCode::CONFLICT,
                            "instance_failed",
                            message,
                        ));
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
