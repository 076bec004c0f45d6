//! What listens in a sandbox.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::feature::Feature;
use super::route::Verb::{self, Any, Get};
use super::route::{Endpoint, ReplyKind, Route, Server};
use super::schema::Entry;
use super::scope::{Access, Scope};
use crate::InstanceId;

pub(super) const ALL: &[Entry] = &[
    LIST.entry(),
    TCP.entry(),
    HTTP.entry(),
    SERVERLESS_HTTP.entry(),
    SERVERLESS_SOCKET.entry(),
];

const PORTS: Access = Access::Scope(Scope::Ports);

const fn proxied(verb: Verb, path: &'static str) -> Route {
    let route = Route::local(verb, path, Some(PORTS));
    route.served_by(Server::Port).statuses(&[])
}

pub const LIST: Endpoint<(), (), Ports> = Route::inside(Get, "/ports", PORTS, Feature::PORT_LIST)
    .named("list_ports", "List the TCP ports that listen");

pub const TCP: Endpoint<Tcp, (), ()> = Route::inside(Get, "/tcp/{port}", PORTS, Feature::PORTS)
    .reply(ReplyKind::WebSocket)
    .named("connect_port", "Raw TCP in binary WebSocket frames");

pub const HTTP: Endpoint<(), (), ()> = proxied(Any, "/api/agent/{id}/ports/{port}/{*path}")
    .named("port", "HTTP or a WebSocket to a port");

const SERVERLESS_HTTP: Endpoint<Serverless, (), ()> =
    proxied(Any, "/serverless/v1/http/{*path}").named("serverless_http", "HTTP to a port");

const SERVERLESS_SOCKET: Endpoint<Serverless, (), ()> = proxied(Get, "/serverless/v1/ws/{*path}")
    .statuses(&[101])
    .named("serverless_socket", "A WebSocket to a port");

/// How the frontend passes those three on: `rest` is the port, and then the program's own path.
pub const PROXY: Endpoint<(), (), ()> = Route::inside(Any, "/ports/{*rest}", PORTS, Feature::PORTS)
    .named("proxy", "HTTP or a WebSocket to a port");

/// Only for the frontend's SSH server and its launcher.
pub const RAW_TCP: Endpoint<RawTcp, (), ()> = Route::inside(Get, "/raw/tcp", PORTS, Feature::PORTS)
    .reply(ReplyKind::Raw)
    .named("raw_tcp", "TCP on a raw stream");

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Ports {
    /// Lowest first, without those of the executor itself
    pub ports: Vec<ListeningPort>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListeningPort {
    pub port: NonZeroU16,
    /// The IP address that it is bound to. Of several, one that is reachable
    pub address: String,
    /// Whether previews and the port routes reach it, which they do by loopback
    pub reachable: bool,
    /// Null if the executor may not look into it, as with another user's
    pub process: Option<PortProcess>,
    /// Whether that process descends from the executor
    pub from_executor: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PortProcess {
    /// The operating system's ID for it
    pub pid: u32,
    /// As `ps` shows it, without arguments
    pub name: String,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Tcp {
    /// Send the port's end as the text frame `eof`, and stay open
    #[serde(default)]
    pub half_close: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Serverless {
    /// The instance's ID
    #[schemars(with = "InstanceId")]
    pub instance: String,
    /// A port in the sandbox. 18092 by default
    pub port: Option<NonZeroU16>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RawTcp {
    /// Without it, the sandbox's loopback.
    pub host: Option<String>,
    pub port: u16,
}
