//! The gateway: what a sandbox may reach through its frontend.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::feature::Feature;
use super::instances::manage;
use super::route::Verb::Put;
use super::route::{Endpoint, RequestBody, Route, Transport};
use super::schema::Entry;
use super::scope::{Access, Scope};
use super::values::Success;

pub(super) const ALL: &[Entry] = &[SET.entry()];

pub const SET: Endpoint<(), Gateway, OneGateway> = manage(Put, "/api/agent/{id}/gateway")
    .body(RequestBody::Input)
    .named("set_gateway", "Replace what the sandbox may reach");

/// Only for the frontend. It decides nothing: the frontend checks each request.
pub const CONFIGURE: Endpoint<(), Configuration, Success> = Route::inside(
    Put,
    "/raw/gateway",
    Access::Scope(Scope::Instances),
    Feature::LISTENERS,
)
.body(RequestBody::Input)
.transport(Transport::Urgent)
.passive()
.named("configure_gateway", "Listen for the gateway");

/// What a sandbox may reach through the frontend, of all that the operator allows
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with services and hosts")]
pub struct Gateway {
    /// The names of the operator's services
    #[serde(default)]
    pub services: Vec<String>,
    /// What its proxy reaches: `HOST`, `*.DOMAIN`, or either with `:PORT`. Without one, 80 and 443
    #[serde(default)]
    pub hosts: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct OneGateway {
    pub gateway: Gateway,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Configuration {
    /// Each service's variables, in which `{url}` stands for its address in the sandbox.
    pub services: BTreeMap<String, BTreeMap<String, String>>,
    /// Whether programs are sent to the proxy.
    pub proxy: bool,
}

impl Gateway {
    pub fn is_empty(&self) -> bool {
        self.services.is_empty() && self.hosts.is_empty()
    }
}
