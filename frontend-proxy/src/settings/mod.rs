//! The frontend's settings.

mod kubernetes;
pub(crate) mod launcher;
pub(crate) mod previews;
pub(crate) mod tokens;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::value_parser;
use towline_shared::settings::{parse_listen, state_home};
use towline_shared::tunnel::MAX_STREAMS;
use towline_shared::units::{parse_duration, parse_size};
use towline_shared::{TunnelAddress, limits};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Settings {
    #[command(flatten)]
    pub storage: Storage,
    /// Where callers reach the API
    #[arg(long, default_value = "127.0.0.1:8888", value_parser = parse_listen, value_name = "ADDRESS")]
    pub(crate) listen: SocketAddr,
    /// Where executors' tunnels arrive
    #[arg(long, default_value = "0.0.0.0:8443", value_parser = parse_listen, value_name = "ADDRESS")]
    pub(crate) tunnel_listen: SocketAddr,
    /// Where SSH clients connect
    #[arg(long, default_value = "127.0.0.1:2222", value_parser = parse_listen, value_name = "ADDRESS")]
    pub(crate) ssh_listen: SocketAddr,
    /// Where E2B's SDKs are served, with the API's TLS [default: nowhere]
    #[arg(long, value_parser = parse_listen, value_name = "ADDRESS")]
    pub(crate) e2b_listen: Option<SocketAddr>,

    /// The address that join strings tell executors to dial, or the https:// URL of the API for a
    /// tunnel in a WebSocket [default: the tunnel listener's, or
    /// this host's name if that is bound to every address]
    #[arg(long, value_name = "HOST:PORT or URL")]
    pub(crate) advertise: Option<TunnelAddress>,
    #[command(flatten)]
    pub(crate) tls: TlsFiles,
    /// Where /metrics, /healthz and /readyz are also served, in plain HTTP and without a token
    #[arg(long, value_parser = parse_listen, value_name = "ADDRESS")]
    pub(crate) metrics_listen: Option<SocketAddr>,
    /// Where the other frontends of a cluster reach this one's tunnel port [default: the tunnel
    /// listener's, or this host's name if that is bound to every address]
    #[arg(long, value_parser = parse_node_address, value_name = "HOST:PORT")]
    pub(crate) node_address: Option<String>,
    /// A TOML file of the services and hosts that sandboxes can be let reach. SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    pub(crate) gateway: Option<PathBuf>,
    /// Serve the API without tokens
    #[arg(long)]
    pub(crate) no_auth: bool,
    /// Host names that --no-auth answers to besides loopback's, behind a gateway that checks callers
    #[arg(long, value_delimiter = ',', value_name = "HOSTS")]
    pub(crate) allowed_hosts: Vec<String>,
    /// The origins whose web pages may call the API, such as https://app.example.com
    #[arg(long, value_delimiter = ',', value_name = "ORIGINS")]
    pub(crate) cors_origins: Vec<crate::cors::Origin>,
    #[command(flatten)]
    pub(crate) tokens: tokens::Settings,
    #[command(flatten)]
    pub(crate) previews: previews::Settings,
    #[command(flatten)]
    pub(crate) limits: Limits,
    #[command(flatten)]
    pub(crate) launcher: launcher::Settings,
}

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct TlsFiles {
    /// A certificate chain in PEM. With it the API is served over TLS, and SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    pub(crate) tls_cert: Option<PathBuf>,
    /// That certificate's private key in PEM
    #[arg(long, value_name = "FILE")]
    pub(crate) tls_key: Option<PathBuf>,
}

/// Where instances and keys are kept.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Storage {
    /// The directory of the registry [default: ~/.local/state/towline/frontend]
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The registry's database, in place of the one in the state directory: sqlite://PATH, or
    /// postgres://USER:PASSWORD@HOST/DATABASE for a cluster
    #[arg(long, global = true, value_name = "URL")]
    pub(crate) database_url: Option<String>,
}

#[derive(Debug, Clone, Copy, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Limits")]
pub(crate) struct Limits {
    /// How long a request waits for a tunnel or a free stream
    #[arg(long, default_value = "10s", value_parser = parse_duration, value_name = "TIME")]
    pub(crate) tunnel_wait: Duration,
    /// The silence after which either end drops a tunnel. Heartbeats come three times as often
    #[arg(long, default_value = "15s", value_parser = parse_duration, value_name = "TIME")]
    pub(crate) tunnel_timeout: Duration,
    /// How long an instance from a join key may have no tunnel before it is deleted
    #[arg(long, default_value = "10m", value_parser = parse_duration, value_name = "TIME")]
    pub(crate) join_key_absence: Duration,
    /// How long a frontend of a cluster may go unheard before the others forget it and its tunnels
    #[arg(long, default_value = "10s", value_parser = parse_duration, value_name = "TIME")]
    pub(crate) node_lease: Duration,
    /// The requests that one tunnel carries at once. Each kind can have a few even when others fill it
    #[arg(long, default_value_t = MAX_STREAMS as u16, value_parser = value_parser!(u16).range(1..=MAX_STREAMS as i64), value_name = "N")]
    pub(crate) max_streams: u16,
    /// The instances that one tenant may have [default: no limit]
    #[arg(long, value_parser = value_parser!(u32).range(1..), value_name = "N")]
    pub(crate) max_tenant_instances: Option<u32>,
    /// The snapshots that one tenant may have
    #[arg(long, default_value = "100", value_name = "N")]
    pub(crate) max_tenant_snapshots: u32,
    /// How long a request waits for a launched sandbox to stop, start, wake or give a snapshot
    #[arg(long, default_value = "3m", value_parser = parse_duration, value_name = "TIME")]
    pub(crate) launcher_wait: Duration,
    /// The requests, WebSockets and SSH channels that one tenant may have open [default: no limit]
    #[arg(long, value_parser = value_parser!(u32).range(1..), value_name = "N")]
    pub(crate) max_tenant_streams: Option<u32>,
    /// The connections that one sandbox may have open through the gateway, `ssh -R` and `ssh -A`
    #[arg(long, default_value = "128", value_parser = value_parser!(u16).range(1..=MAX_STREAMS as i64), value_name = "N")]
    pub(crate) max_outbound_connections: u16,
    /// How many of those, and of requests on them, one sandbox may begin in a second
    #[arg(long, default_value = "200", value_parser = value_parser!(u32).range(1..), value_name = "N")]
    pub(crate) max_outbound_rate: u32,
    /// The largest upload. Executors have the same setting
    #[arg(long, default_value = limits::MAX_UPLOAD_SIZE, value_parser = parse_size, value_name = "SIZE")]
    pub(crate) max_upload_size: u64,
    /// The largest agent input. Executors have the same setting
    #[arg(long, default_value = limits::MAX_INPUT_SIZE, value_parser = parse_size, value_name = "SIZE")]
    pub(crate) max_input_size: u64,
    /// How long a caller's connection may take to send the head of its next request
    #[arg(long, default_value = "30s", value_parser = parse_duration, value_name = "TIME")]
    pub(crate) header_timeout: Duration,
    /// How long a caller may send none of a request's body, or read none of its answer
    #[arg(long, default_value = "5m", value_parser = parse_duration, value_name = "TIME")]
    pub(crate) stall_timeout: Duration,
    /// How long an SSH client may take to log in
    #[arg(long, default_value = "50s", value_parser = parse_duration, value_name = "TIME")]
    pub(crate) ssh_login_timeout: Duration,
    /// How long to go on serving after SIGTERM while /readyz says 503, for a load balancer to notice
    /// [default: not at all]
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    pub(crate) shutdown_delay: Option<Duration>,
    /// How long requests under way get to finish after SIGTERM
    #[arg(long, default_value = limits::SHUTDOWN_GRACE, value_parser = parse_duration, value_name = "TIME")]
    pub(crate) shutdown_grace: Duration,
}

impl Storage {
    pub(crate) fn state_dir(&self) -> anyhow::Result<PathBuf> {
        let default = || Some(state_home()?.join("frontend"));
        let directory = self.state_dir.clone().or_else(default);
        directory.context("there is no home directory to keep the registry in; set --state-dir")
    }
}

fn parse_node_address(text: &str) -> Result<String, &'static str> {
    let address = text
        .parse::<TunnelAddress>()
        .ok()
        .filter(|address| address.prefix.is_none());
    address
        .map(|address| address.authority)
        .ok_or("expected HOST:PORT, such as 10.0.0.5:8443")
}
