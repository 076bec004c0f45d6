//! The door for a sandbox's own programs: plain HTTP to a service, and an HTTP proxy. The node that
//! holds the tunnel serves it.

mod connection;
mod relay;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use towline_shared::api::Feature;
use towline_shared::limits::LAST_DELIVERY;
use towline_shared::{ApiError, InstanceId, Reason};

use self::connection::Connection;
use crate::auth::Caller;
use crate::gateway::{Gateway, Grant};
use crate::sandbox::Arrivals;
use crate::settings::Limits;
use crate::threads::Thread;
use crate::tunnels::Tunnel;

const RETRY: Duration = Duration::from_secs(1);
/// What a connection that has no place gets for sending its request and hearing why.
const REFUSAL_TIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct GatewayDoor {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) limits: Limits,
    /// Those that still speak HTTP. Tunnels and WebSockets have no end to wait for.
    pub(crate) connections: TaskTracker,
    pub(crate) stopping: CancellationToken,
}

/// What one sandbox's connections share.
struct Source {
    door: GatewayDoor,
    instance: InstanceId,
    /// Where its tunnel comes from.
    peer: SocketAddr,
    /// Its tenant, for quotas and audit lines.
    payer: Arc<Caller>,
    last_grant: Mutex<Grant>,
}

impl GatewayDoor {
    /// For a frontend that is stopping. Returns once the answers under way have been passed on.
    /// New connections wait in their sandboxes for the next tunnel.
    pub(crate) async fn requests_ended(&self) {
        self.stopping.cancel();
        self.connections.close();
        if !self.connections.is_empty() {
            self.connections.wait().await;
            sleep(LAST_DELIVERY).await;
        }
    }

    /// For the life of a tunnel. It costs nothing until the instance has a gateway.
    pub(super) async fn serve(&self, tunnel: &Tunnel, peer: SocketAddr) -> Infallible {
        tunnel.setup().changed().await;
        Box::pin(self.serve_granted(tunnel, peer)).await
    }

    async fn serve_granted(&self, tunnel: &Tunnel, peer: SocketAddr) -> Infallible {
        let instance = tunnel.instance();
        // Every executor that can listen is frugal, and the bound on memory counts on that.
        let needs = [Feature::LISTENERS, Feature::FRUGAL_FLOW];
        if needs.iter().any(|&it| tunnel.require(it).is_err()) {
            tracing::warn!(%instance, "its executor is too old for a gateway, and reaches nothing; upgrade it");
            tunnel.setup().finish();
            return std::future::pending().await;
        }
        let grant = self.configure(tunnel).await;
        let source = Arc::new(Source {
            door: self.clone(),
            instance,
            peer,
            payer: Arc::new(Caller::of_sandbox(grant.tenant.clone(), instance)),
            last_grant: Mutex::new(grant),
        });
        let follow_changes = async {
            loop {
                tunnel.setup().changed().await;
                tokio::select! {
                    grant = self.configure(tunnel) => *source.last_grant.lock() = grant,
                    never = source.keep_grant_fresh() => match never {},
                }
            }
        };
        let accept = async {
            loop {
                if let Ok(arrivals) = self.gateway.sandbox(instance).watch_gateway().await {
                    source.accept(arrivals).await;
                }
                sleep(RETRY).await;
            }
        };
        join(follow_changes, accept).await.0
    }

    async fn configure(&self, tunnel: &Tunnel) -> Grant {
        let instance = tunnel.instance();
        let mut has_warned = false;
        loop {
            match self.gateway.configure(instance).await {
                Ok(grant) => {
                    tunnel.setup().finish();
                    return grant;
                }
                // Commands go on waiting only for what is likely to pass.
                Err(error) if error.reason().is_transient() => {}
                Err(error) if error.reason() == Reason::InstanceNotFound => {}
                Err(error) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        let reason = error.reason().name();
                        tracing::warn!(%instance, reason, "its executor has not set up its gateway");
                    }
                    tunnel.setup().finish();
                }
            }
            sleep(RETRY).await;
        }
    }
}

impl Source {
    async fn accept(self: &Arc<Self>, mut arrivals: Arrivals) {
        while let Some((waiting, place)) = arrivals.next(&self.payer).await {
            // Counted first, so that a frontend that stops just now either waits for it or leaves it.
            let counted = self.door.connections.token();
            if self.door.stopping.is_cancelled() {
                continue;
            }
            let is_refused = place.is_err();
            let connection = Connection::serve(self.clone(), waiting, place, counted);
            match is_refused {
                // One at a time, so that refusals hold no more than a connection does.
                true => drop(timeout(REFUSAL_TIME, connection).await),
                false => Thread::current().spawn(Box::pin(connection)),
            }
        }
    }

    /// So that an executor cannot keep an old grant for an outage by never taking the new one.
    async fn keep_grant_fresh(&self) -> Infallible {
        loop {
            sleep(RETRY).await;
            let _ = self.grant().await;
        }
    }

    /// Read for each request, so that a change holds at once. While the registry is away, the last stands.
    async fn grant(&self) -> Result<Grant, ApiError> {
        match self.door.gateway.grant(self.instance).await {
            Err(error) if error.reason() == Reason::RegistryUnavailable => {
                Ok(self.last_grant.lock().clone())
            }
            read => read.inspect(|grant| *self.last_grant.lock() = grant.clone()),
        }
    }
}
