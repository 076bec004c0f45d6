//! Connections that begin in a sandbox. The executor listens and says that one waits, and the frontend
//! opens a stream for it if it may. Only the frontend calls these.

use serde::{Deserialize, Serialize};

use super::feature::Feature;
use super::route::Verb::Get;
use super::route::{Endpoint, ReplyKind, Route};
use super::scope::{Access, Scope};

/// The longest line on a stream of notices.
pub const MAX_NOTICE: usize = 1024;

const fn raw(path: &'static str) -> Route {
    Route::inside(Get, path, Access::Scope(Scope::Ports), Feature::LISTENERS).reply(ReplyKind::Raw)
}

/// A listener that lasts as long as its stream. That carries lines of JSON: a [`Listening`], and then
/// each [`Waiting`].
pub const LISTEN: Endpoint<Listen, (), ()> = raw("/raw/listen").named("listen", "Listen");

/// Each [`Waiting`] of the gateway's listeners, which outlast the stream. A later stream repeats those
/// that have not been accepted.
pub const WATCH_GATEWAY: Endpoint<(), (), ()> = raw("/raw/gateway/connections")
    .passive()
    .named("watch_gateway", "Hear of connections to the gateway");

pub const ACCEPT: Endpoint<Accept, (), ()> =
    raw("/raw/accept").named("accept", "The bytes of a connection that waits");

#[derive(Debug, Serialize, Deserialize)]
pub struct Listen {
    /// On loopback, with 0 for any that is free. Without it, a Unix socket for the executor's user.
    pub port: Option<u16>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Listening {
    Port(u16),
    Path(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Waiting {
    pub connection: u64,
    /// Of the gateway's listeners, that of this service, or else the proxy.
    pub service: Option<String>,
    /// 0 on a Unix socket.
    pub peer_port: u16,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Accept {
    pub connection: u64,
}
