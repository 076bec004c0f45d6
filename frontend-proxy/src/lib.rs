//! The daemon that callers talk to. It checks a token, finds the instance's tunnel, and streams
//! bytes both ways. It trusts nothing that comes out of a sandbox.

#![cfg_attr(
    not(feature = "launcher"),
    allow(dead_code, unused_imports, reason = "only the launcher uses it")
)]

mod auth;
mod cluster;
mod cors;
mod fleet;
#[cfg(fuzzing)]
pub mod fuzzing;
mod gateway;
mod image;
#[cfg(test)]
mod import_circles;
mod joins;
mod launcher;
mod lives;
mod metrics;
mod ownership;
mod passes;
mod phases;
mod preview_url;
mod previews;
mod registry;
mod sandbox;
mod serve;
mod settings;
mod ssh_keys;
mod threads;
mod toml_file;
mod tunnels;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use futures_util::future::OptionFuture;
use tokio::signal::unix::Signal;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use towline_shared::JoinString;

use crate::auth::{Gate, Tokens};
pub use towline_shared::api::Scopes;

pub use crate::auth::{Grant, KeyCommand};
use crate::cluster::Cluster;
use crate::fleet::Fleet;
use crate::gateway::Gateway;
use crate::joins::Joins;
use crate::launcher::Launcher;
use crate::phases::Phases;
use crate::previews::Previews;
use crate::registry::Registry;
use crate::sandbox::Sandboxes;
use crate::serve::{Admission, GatewayDoor, Listener, Listeners, Servers, Services, Tls};
use crate::settings::Limits;
pub use crate::settings::{Settings, Storage};
use crate::ssh_keys::SshKeys;
use crate::threads::Thread;
use crate::tunnels::{Authority, Tunnels};

/// A frontend whose registry is open and whose ports are bound.
pub struct Frontend {
    listeners: Listeners,
    servers: Servers,
    services: Services,
    tls: Option<Arc<Tls>>,
    gateway_door: GatewayDoor,
    tunnels: Arc<Tunnels>,
    cluster: Option<Arc<Cluster>>,
    limits: Limits,
    phases: Phases,
    _threads: threads::Running,
}

/// Signs a token with the key in `storage`, whether or not a frontend is running on it.
pub async fn token(storage: &Storage, grant: &Grant) -> anyhow::Result<String> {
    let registry = Registry::open(storage).await?;
    let token = Tokens::sign_in(&registry, grant).await;
    registry.close().await;
    token
}

/// Copies the SQLite registry in `storage` into the empty PostgreSQL database at `url`, and gives
/// the number of rows. No frontend may be running on either.
pub async fn migrate(storage: &Storage, url: &str) -> anyhow::Result<u64> {
    let source = Registry::open(storage).await?.exclusive()?;
    let destination = Registry::at(url).await?;
    let copied = source.copy_into(&destination).await;
    tokio::join!(source.close(), destination.close());
    copied
}

impl Frontend {
    pub async fn start(settings: Settings) -> anyhow::Result<Self> {
        let limits = settings.limits;
        Gate::check_exposure(&settings)?;
        let threads =
            threads::start().context("cannot start the threads that serve connections")?;

        let listeners = Listeners::bind(&settings)?;
        let (callers, executors) = (listeners.callers.address(), &listeners.executors);
        let tls = Tls::load(&settings.tls).await?;
        let advertised = settings
            .advertise
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_else(|| executors.public_address());

        let registry = Registry::open(&settings.storage).await?.exclusive()?;
        let registry = registry.with_quota(limits.max_tenant_instances);
        let authority = Authority::load(&registry).await?;
        let tokens = Arc::new(Tokens::load(&registry, &settings.tokens).await?);
        let tunnels = Arc::new(Tunnels::default());
        let phases = Phases::default();
        let node_address = settings
            .node_address
            .clone()
            .unwrap_or_else(|| executors.public_address());
        let cluster =
            Cluster::join(&registry, &authority, tunnels.clone(), node_address, limits).await?;
        let sandboxes = Arc::new(Sandboxes::new(
            registry.clone(),
            tunnels.clone(),
            cluster.clone(),
            limits,
        ));
        let gateway = Gateway::load(
            settings.gateway.clone(),
            registry.clone(),
            sandboxes.clone(),
        );
        let gateway = Arc::new(gateway.await?);
        let gateway_door = GatewayDoor {
            gateway: gateway.clone(),
            limits,
            connections: TaskTracker::new(),
            stopping: CancellationToken::new(),
        };
        let admission = Admission::new(
            &authority,
            registry.clone(),
            tunnels.clone(),
            cluster.clone(),
            gateway_door.clone(),
            phases.over.clone(),
        )?;
        let joins = Joins::load(&registry, advertised.clone(), &authority).await?;
        let node = cluster.as_deref().map(Cluster::id);
        let launcher = settings.launcher.clone();
        let launcher = launcher.in_state_dir(settings.storage.state_dir().ok());
        let launcher = Launcher::connect(launcher, &registry, &sandboxes, &joins, node).await?;
        tracing::info!(api = %callers, tunnel = %executors.address(), ssh = %listeners.ssh.address(), advertised, "listening");
        let fleet = Fleet::new(
            gateway.clone(),
            tunnels.clone(),
            cluster.clone(),
            sandboxes.clone(),
            joins,
            launcher,
            limits,
        );
        let previews = Previews::new(
            registry.clone(),
            tokens.clone(),
            &settings.previews,
            callers.port(),
        );
        let services = Services {
            ssh_keys: SshKeys::new(registry.clone()),
            registry,
            tokens,
            fleet: Arc::new(fleet),
            sandboxes,
            previews: Arc::new(previews),
            admission: Arc::new(admission),
        };
        let servers = Servers::new(&settings, &listeners, tls.clone(), &services, &phases).await?;
        Ok(Self {
            listeners,
            servers,
            services,
            tls,
            gateway_door,
            tunnels,
            cluster,
            limits,
            phases,
            _threads: threads,
        })
    }

    pub fn url(&self) -> String {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.listeners.callers.address())
    }

    pub fn e2b_address(&self) -> Option<SocketAddr> {
        self.listeners.e2b.as_ref().map(Listener::address)
    }

    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.listeners.monitors.as_ref().map(Listener::address)
    }

    /// Reads the API's certificate, the gateway and the templates again, and reissues the tunnels', at each of `signals`.
    pub fn reload_on(&self, mut signals: Signal) -> impl Future<Output = ()> + use<> {
        let (admission, fleet) = (self.services.admission.clone(), self.services.fleet.clone());
        let (tls, gateway) = (self.tls.clone(), self.gateway_door.gateway.clone());
        async move {
            while signals.recv().await.is_some() {
                if let Err(error) = gateway.reload().await {
                    tracing::error!("keeping the old gateway: {error:#}");
                }
                if let Err(error) = fleet.reload_templates().await {
                    tracing::error!("keeping the old templates: {error:#}");
                }
                match admission.reissue_certificate().await {
                    Ok(()) => tracing::info!("tunnel certificate reissued"),
                    Err(error) => tracing::error!("keeping the old tunnel certificate: {error:#}"),
                }
                match OptionFuture::from(tls.as_deref().map(Tls::reload)).await {
                    None => tracing::info!("the API has no certificate to reload"),
                    Some(Ok(())) => tracing::info!("certificate reloaded"),
                    Some(Err(error)) => tracing::error!("keeping the old certificate: {error:#}"),
                }
            }
        }
    }

    pub fn tunnel_address(&self) -> SocketAddr {
        self.listeners.executors.address()
    }

    pub fn ssh_address(&self) -> SocketAddr {
        self.listeners.ssh.address()
    }

    pub fn token(&self, grant: &Grant) -> anyhow::Result<String> {
        self.services.tokens.sign(grant)
    }

    /// A fresh join string for the tenant's instance of that name, which is created if need be.
    pub async fn provide(&self, tenant: &str, name: &str) -> anyhow::Result<JoinString> {
        Ok(self.services.fleet.provide(tenant, name).await?)
    }

    /// Cancelled when a frontend that is stopping has no more requests to send down its tunnels.
    pub fn drained(&self) -> CancellationToken {
        self.phases.drained.child_token()
    }

    /// Serves until `stop`. It then goes through its [`Phases`].
    pub async fn run(self, stop: CancellationToken) {
        let Self {
            listeners,
            servers,
            services,
            limits,
            phases,
            ..
        } = self;
        let Listeners {
            callers,
            executors,
            ssh: ssh_clients,
            monitors,
            e2b,
        } = listeners;
        let (http, ssh) = (&servers.http, &servers.ssh);
        let (fleet, admission) = (&services.fleet, &services.admission);
        let Phases {
            unready,
            closing,
            drained,
            over,
        } = &phases;
        let serve_callers = async {
            let serve_e2b = async {
                let (listener, http) = e2b.zip(servers.e2b.as_ref())?;
                let serve = |tcp, peer| http.clone().serve(tcp, peer);
                Some(listener.serve(closing, Thread::latest, serve).await)
            };
            let (e2b_requests, requests, logins) = tokio::join!(
                serve_e2b,
                callers.serve(closing, Thread::latest, |tcp, peer| http
                    .clone()
                    .serve(tcp, peer)),
                ssh_clients.serve(closing, Thread::latest, |tcp, peer| ssh.clone().serve(
                    tcp,
                    peer,
                    closing.clone()
                )),
            );
            // SSH connections keep to the same grace by themselves, and then say why they end.
            let finished = async {
                requests.wait().await;
                if let Some(requests) = &e2b_requests {
                    requests.wait().await;
                }
                // A cluster stays up, so a WebSocket that ends in time need never know of this.
                if self.cluster.is_some() {
                    servers.websockets.ended().await;
                }
                // Until then their commands may need the gateway.
                logins.wait().await;
                self.gateway_door.requests_ended().await;
            };
            let _ = tokio::join!(timeout(limits.shutdown_grace, finished), logins.wait());
            servers.ssh_sockets.ended().await;
        };
        let wind_down = async {
            stop.cancelled().await;
            unready.cancel();
            sleep(limits.shutdown_delay.unwrap_or_default()).await;
            closing.cancel();
        };
        let lifetime = async {
            tokio::join!(serve_callers, wind_down);
            drained.cancel();
            fleet.drain_tunnels().await;
            over.cancel();
        };
        let serve_executors = async {
            let admit = |tcp, peer| admission.clone().serve(tcp, peer);
            // Another node may need a new link for as long as this one has a tunnel.
            let until = if self.cluster.is_some() {
                over
            } else {
                drained
            };
            executors
                .serve(until, Thread::next, admit)
                .await
                .wait()
                .await;
            admission.websockets_ended().await;
        };
        // To the very end, so that a monitor sees the frontend drain.
        let serve_monitors = async {
            if let Some(monitors) = monitors {
                let report = |tcp, _| servers.api.clone().serve_monitor(tcp, over.clone());
                monitors.serve(over, Thread::current, report).await;
            }
        };
        let be_a_node = async {
            if let Some(cluster) = &self.cluster {
                over.run_until_cancelled(cluster.upkeep(&services.tokens, &services.ssh_keys))
                    .await;
                cluster.leave().await;
            }
        };
        tokio::join!(
            lifetime,
            be_a_node,
            serve_executors,
            serve_monitors,
            over.run_until_cancelled(services.tokens.upkeep()),
            over.run_until_cancelled(services.previews.upkeep()),
            over.run_until_cancelled(self.gateway_door.gateway.upkeep(&self.tunnels)),
            drained.run_until_cancelled(
                fleet.with_socket(async |path| serve::serve_socket(path, admission).await)
            ),
            fleet.watch_containers(drained),
            over.run_until_cancelled(fleet.upkeep())
        );
        services.registry.close().await;
    }
}
