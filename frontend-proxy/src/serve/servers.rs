//! Building the callers' doors, and the servers that they stand behind.

use std::sync::Arc;

use super::admission::Admission;
use super::connection::{Front, HttpServer};
use super::doors::Doors;
use super::e2b::E2bDoor;
use super::listener::{Listener, Listeners};
use super::mcp::{Mcp, OpenCalls};
use super::ports::Ports;
use super::preview::PreviewDoor;
use super::proxy::Proxy;
use super::rest::Api;
use super::splice::WebSockets;
use super::ssh::{Ssh, SshSockets};
use super::tls::Tls;
use crate::auth::{Gate, Tokens};
use crate::cors::Cors;
use crate::fleet::Fleet;
use crate::passes::Passes;
use crate::phases::Phases;
use crate::previews::Previews;
use crate::registry::Registry;
use crate::sandbox::Sandboxes;
use crate::settings::Settings;
use crate::ssh_keys::SshKeys;

/// What the doors lead to.
pub(crate) struct Services {
    pub(crate) registry: Registry,
    pub(crate) tokens: Arc<Tokens>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) sandboxes: Arc<Sandboxes>,
    pub(crate) previews: Arc<Previews>,
    pub(crate) ssh_keys: SshKeys,
    pub(crate) admission: Arc<Admission>,
}

pub(crate) struct Servers {
    pub(crate) http: Arc<HttpServer>,
    /// Only if it has a listener.
    pub(crate) e2b: Option<Arc<HttpServer>>,
    pub(crate) ssh: Arc<Ssh>,
    pub(crate) ssh_sockets: SshSockets,
    pub(crate) websockets: WebSockets,
    /// It also answers monitors.
    pub(crate) api: Arc<Api>,
}

impl Servers {
    pub(crate) async fn new(
        settings: &Settings,
        listeners: &Listeners,
        tls: Option<Arc<Tls>>,
        services: &Services,
        phases: &Phases,
    ) -> anyhow::Result<Self> {
        let Services {
            registry,
            tokens,
            fleet,
            sandboxes,
            previews,
            ssh_keys,
            admission,
        } = services;
        let (limits, cors) = (settings.limits, Cors::new(&settings.cors_origins));
        let server = |front| Arc::new(HttpServer::new(front, tls.clone(), limits, phases));
        let e2b_address = listeners.e2b.as_ref().map(Listener::address);

        let ssh = Ssh::new(
            registry,
            Gate::beside_api(settings, settings.ssh_listen, tokens.clone()),
            fleet.clone(),
            sandboxes.clone(),
            ssh_keys.clone(),
            limits,
        );
        let ssh = Arc::new(ssh.await?);
        let ssh_sockets = SshSockets::new(ssh.clone(), listeners.callers.address(), phases);

        let gate = Arc::new(Gate::new(settings, tokens.clone()));
        let websockets = WebSockets::default();
        let proxy = Proxy {
            gate: gate.clone(),
            sandboxes: sandboxes.clone(),
            websockets: websockets.clone(),
        };
        let e2b = e2b_address.map(|address| {
            tracing::info!(%address, "serving E2B's API");
            server(Front::E2b(Box::new(E2bDoor {
                gate: Gate::beside_api(settings, address, tokens.clone()),
                fleet: fleet.clone(),
                passes: Passes::new(registry.clone(), tokens.clone()),
                previews: previews.clone(),
                proxy: proxy.clone(),
                cors: cors.clone(),
                limits,
            })))
        });
        let api = Arc::new(Api {
            gate: gate.clone(),
            fleet: fleet.clone(),
            sandboxes: sandboxes.clone(),
            ssh_keys: ssh_keys.clone(),
            previews: previews.clone(),
            websockets: websockets.clone(),
            limits,
            unready: phases.unready.clone(),
            e2b_port: e2b_address.map(|address| address.port()),
        });
        let mcp = Arc::new(Mcp {
            gate: gate.clone(),
            cors: cors.clone(),
            fleet: fleet.clone(),
            sandboxes: sandboxes.clone(),
            previews: previews.clone(),
            limits,
            unready: phases.unready.clone(),
            open_calls: OpenCalls::default(),
        });
        let doors = Doors {
            gate,
            sandboxes: sandboxes.clone(),
            rest: api.clone(),
            ports: Ports {
                proxy: proxy.clone(),
                advertised: settings.advertise.clone(),
                has_tls: tls.is_some(),
            },
            previews: PreviewDoor {
                previews: previews.clone(),
                proxy,
                frame_origins: settings.previews.preview_frame_origins.clone(),
            },
            cors,
            ssh: ssh_sockets.clone(),
            mcp,
            admission: admission.clone(),
        };
        Ok(Self {
            http: server(Front::Api(Box::new(doors))),
            e2b,
            ssh,
            ssh_sockets,
            websockets,
            api,
        })
    }
}
