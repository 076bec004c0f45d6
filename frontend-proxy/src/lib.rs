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
use tokio::signal::unix::Signal;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use towline_shared::JoinString;

use crate::auth::{Gate, Tokens};
pub use towline_shared::api::Scopes;

pub use crate::auth::{Grant, KeyCommand};
use crate::cluster::Cluster;
use crate::cors::Cors;
use crate::fleet::Fleet;
use crate::gateway::Gateway;
use crate::joins::Joins;
use crate::launcher::Launcher;
use crate::passes::Passes;
use crate::phases::Phases;
use crate::previews::Previews;
use crate::registry::Registry;
use crate::sandbox::Sandboxes;
use crate::serve::{
    Admission, Api, Doors, E2bDoor, Front, GatewayDoor, HttpServer, Listener, Mcp, OpenCalls,
    Ports, PreviewDoor, Proxy, Ssh, SshSockets, Tls, WebSockets,
};
use crate::settings::Limits;
pub use crate::settings::{Settings, Storage};
use crate::ssh_keys::SshKeys;
use crate::threads::Thread;
use crate::tunnels::{Authority, Tunnels};

/// A frontend whose registry is open and whose ports are bound.
pub struct Frontend {
    callers: Listener,
    executors: Listener,
    ssh_clients: Listener,
    ssh: Arc<Ssh>,
    ssh_sockets: SshSockets,
    monitors: Option<Listener>,
    http: Arc<HttpServer>,
    e2b: Option<(Listener, Arc<HttpServer>)>,
    api: Arc<Api>,
    websockets: WebSockets,
    tls: Option<Arc<Tls>>,
    ssh_keys: SshKeys,
    tokens: Arc<Tokens>,
    admission: Arc<Admission>,
    fleet: Arc<Fleet>,
    gateway_door: GatewayDoor,
    tunnels: Arc<Tunnels>,
    cluster: Option<Arc<Cluster>>,
    registry: Registry,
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

        let callers = Listener::bind(settings.listen, "--listen")?;
        let executors = Listener::bind(settings.tunnel_listen, "--tunnel-listen")?;
        let ssh_clients = Listener::bind(settings.ssh_listen, "--ssh-listen")?;
        let monitors = settings.metrics_listen;
        let monitors = monitors
            .map(|address| Listener::bind(address, "--metrics-listen"))
            .transpose()?;
        let e2b = settings.e2b_listen;
        let e2b = e2b
            .map(|address| Listener::bind(address, "--e2b-listen"))
            .transpose()?;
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
            requests: TaskTracker::new(),
        };
        let admission = Admission::new(
            &authority,
            registry.clone(),
            tunnels.clone(),
            cluster.clone(),
            gateway_door.clone(),
            phases.over.clone(),
        )?;
        let admission = Arc::new(admission);
        let joins = Joins::load(&registry, advertised.clone(), &authority).await?;
        let node = cluster.as_deref().map(Cluster::id);
        let launcher = settings.launcher.clone();
        let launcher = launcher.in_state_dir(settings.storage.state_dir().ok());
        let launcher = Launcher::connect(launcher, &registry, &sandboxes, &joins, node).await?;
        tracing::info!(api = %callers.address(), tunnel = %executors.address(), ssh = %ssh_clients.address(), advertised, "listening");
        let fleet = Fleet::new(
            gateway.clone(),
            tunnels.clone(),
            cluster.clone(),
            sandboxes.clone(),
            joins,
            launcher,
            limits,
        );
        let fleet = Arc::new(fleet);
        let ssh_gate = Gate::beside_api(&settings, settings.ssh_listen, tokens.clone());
        let ssh_keys = SshKeys::new(registry.clone());
        let ssh = Ssh::new(
            &registry,
            ssh_gate,
            fleet.clone(),
            sandboxes.clone(),
            ssh_keys.clone(),
            limits,
        )
        .await?;
        let ssh = Arc::new(ssh);
        let ssh_sockets = SshSockets::new(ssh.clone(), callers.address(), &phases);

        let gate = Arc::new(Gate::new(&settings, tokens.clone()));
        let websockets = WebSockets::default();
        let api_port = callers.address().port();
        let previews = Previews::new(
            registry.clone(),
            tokens.clone(),
            &settings.previews,
            api_port,
        );
        let previews = Arc::new(previews);
        let api = Arc::new(Api {
            gate: gate.clone(),
            fleet: fleet.clone(),
            sandboxes: sandboxes.clone(),
            ssh_keys: ssh_keys.clone(),
            previews: previews.clone(),
            websockets: websockets.clone(),
            limits,
            unready: phases.unready.clone(),
            e2b_port: e2b.as_ref().map(|listener| listener.address().port()),
        });
        let proxy = Proxy {
            gate: gate.clone(),
            sandboxes: sandboxes.clone(),
            websockets: websockets.clone(),
        };
        let e2b = e2b.map(|listener| {
            let door = E2bDoor {
                gate: Gate::beside_api(&settings, listener.address(), tokens.clone()),
                fleet: fleet.clone(),
                passes: Passes::new(registry.clone(), tokens.clone()),
                previews: previews.clone(),
                proxy: proxy.clone(),
                cors: Cors::new(&settings.cors_origins),
                limits,
            };
            tracing::info!(address = %listener.address(), "serving E2B's API");
            let http = HttpServer::new(Front::E2b(door.into()), tls.clone(), limits, &phases);
            (listener, Arc::new(http))
        });
        let mcp = Arc::new(Mcp {
            gate: gate.clone(),
            cors: Cors::new(&settings.cors_origins),
            fleet: fleet.clone(),
            sandboxes: sandboxes.clone(),
            previews: previews.clone(),
            limits,
            unready: phases.unready.clone(),
            open_calls: OpenCalls::default(),
        });
        let doors = Doors {
            gate,
            sandboxes,
            rest: api.clone(),
            ports: Ports {
                proxy: proxy.clone(),
                advertised: settings.advertise,
                has_tls: tls.is_some(),
            },
            previews: PreviewDoor {
                previews,
                proxy,
                frame_origins: settings.previews.preview_frame_origins,
            },
            cors: Cors::new(&settings.cors_origins),
            ssh: ssh_sockets.clone(),
            mcp,
            admission: admission.clone(),
        };
        let http = HttpServer::new(Front::Api(doors.into()), tls.clone(), limits, &phases);
        Ok(Self {
            callers,
            executors,
            ssh_clients,
            ssh,
            ssh_sockets,
            monitors,
            http: Arc::new(http),
            e2b,
            api,
            websockets,
            tls,
            ssh_keys,
            tokens,
            admission,
            fleet,
            gateway_door,
            tunnels,
            cluster,
            registry,
            limits,
            phases,
            _threads: threads,
        })
    }

    pub fn url(&self) -> String {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.callers.address())
    }

    pub fn e2b_address(&self) -> Option<SocketAddr> {
        self.e2b.as_ref().map(|(listener, _)| listener.address())
    }

    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.monitors.as_ref().map(Listener::address)
    }

    /// Reads the API's certificate, the gateway and the templates again, and reissues the tunnels', at each of `signals`.
    pub fn reload_on(&self, mut signals: Signal) -> impl Future<Output = ()> + use<> {
        let (tls, admission, fleet) =
            (self.tls.clone(), self.admission.clone(), self.fleet.clone());
        let gateway = self.gateway_door.gateway.clone();
        async move {
            while signals.recv().await.is_some() {
                if let Err(error) = gateway.reload().await {
                    tracing::error!("keeping the old gateway: {error:#}");
                }
                if let Err(error) = fleet.reload_templates().await {
                    tracing::error!("keeping the old templates: {error:#}");
                }
                serve::reload_certificates(tls.as_deref(), &admission).await;
            }
        }
    }

    pub fn tunnel_address(&self) -> SocketAddr {
        self.executors.address()
    }

    pub fn ssh_address(&self) -> SocketAddr {
        self.ssh_clients.address()
    }

    pub fn token(&self, grant: &Grant) -> anyhow::Result<String> {
        self.tokens.sign(grant)
    }

    /// A fresh join string for the tenant's instance of that name, which is created if need be.
    pub async fn provide(&self, tenant: &str, name: &str) -> anyhow::Result<JoinString> {
        Ok(self.fleet.provide(tenant, name).await?)
    }

    /// Cancelled when a frontend that is stopping has no more requests to send down its tunnels.
    pub fn drained(&self) -> CancellationToken {
        self.phases.drained.child_token()
    }

    /// Serves until `stop`. It then goes through its [`Phases`].
    pub async fn run(self, stop: CancellationToken) {
        let Self {
            callers,
            executors,
            ssh_clients,
            ssh,
            http,
            e2b,
            api,
            admission,
            limits,
            phases,
            ..
        } = self;
        let Phases {
            unready,
            closing,
            drained,
            over,
        } = &phases;
        let serve_callers = async {
            let serve_e2b = async {
                let (listener, http) = e2b?;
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
                    self.websockets.ended().await;
                }
                self.gateway_door.requests_ended().await;
            };
            let _ = tokio::join!(timeout(limits.shutdown_grace, finished), logins.wait());
            self.ssh_sockets.ended().await;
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
            self.fleet.drain_tunnels().await;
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
            if let Some(monitors) = self.monitors {
                let report = |tcp, _| api.clone().serve_monitor(tcp, over.clone());
                monitors.serve(over, Thread::current, report).await;
            }
        };
        let be_a_node = async {
            if let Some(cluster) = &self.cluster {
                over.run_until_cancelled(cluster.upkeep(&self.tokens, &self.ssh_keys))
                    .await;
                cluster.leave().await;
            }
        };
        tokio::join!(
            lifetime,
            be_a_node,
            serve_executors,
            serve_monitors,
            over.run_until_cancelled(self.tokens.upkeep()),
            over.run_until_cancelled(api.previews.upkeep()),
            over.run_until_cancelled(self.gateway_door.gateway.upkeep(&self.tunnels)),
            drained.run_until_cancelled(
                self.fleet
                    .with_socket(async |path| serve::serve_socket(path, &admission).await)
            ),
            self.fleet.watch_containers(drained),
            over.run_until_cancelled(self.fleet.upkeep())
        );
        self.registry.close().await;
    }
}
