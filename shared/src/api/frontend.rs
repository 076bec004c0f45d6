//! What the frontend says of itself, and its door for executors.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::route::Verb::Get;
use super::route::{Endpoint, ReplyKind, Route};
use super::schema::Entry;
use super::scope::Access;

pub(super) const ALL: &[Entry] = &[
    LIVENESS.entry(),
    READINESS.entry(),
    OPENAPI.entry(),
    METRICS.entry(),
    TUNNEL.entry(),
    E2B.entry(),
];

pub const LIVENESS: Endpoint<(), (), Liveness> =
    Route::local(Get, "/healthz", None).named("get_liveness", "Whether the frontend is alive");

pub const READINESS: Endpoint<(), (), Readiness> = Route::local(Get, "/readyz", None)
    .named("get_readiness", "Whether the frontend takes requests");

pub const OPENAPI: Endpoint<(), (), Map<String, Value>> = Route::local(Get, "/openapi.json", None)
    .reply(ReplyKind::BareJson)
    .named("get_openapi", "This document");

pub const METRICS: Endpoint<(), (), ()> = Route::local(Get, "/metrics", Some(Access::Operator))
    .reply(ReplyKind::Text("application/openmetrics-text"))
    .named("get_metrics", "Metrics for Prometheus");

pub const TUNNEL: Endpoint<(), (), ()> = Route::local(Get, "/tunnel", None)
    .reply(ReplyKind::WebSocket)
    .named(
        "open_tunnel",
        "An executor's tunnel. It shows its join string's secret, and no token",
    );

pub const E2B: Endpoint<(), (), E2bListener> =
    Route::local(Get, "/api/e2b", Some(Access::AnyToken))
        .named("get_e2b", "Where E2B's API is served");

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct E2bListener {
    /// The port of `e2b_listen`
    pub port: u16,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Liveness {
    status: Alive,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Readiness {
    status: Ready,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Alive {
    #[default]
    Ok,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Ready {
    #[default]
    Ready,
}
