//! Instances: the frontend's records of sandboxes.

use std::num::NonZeroUsize;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::gateway::Gateway;
use super::header::IDEMPOTENCY_KEY;
use super::launch::Launch;
use super::route::Verb::{self, Delete, Get, Post};
use super::route::{Endpoint, Header, INSTANCE, RequestBody, Route};
use super::schema::Entry;
use super::scope::{Access, Scope};
use super::values::{DateTime, Deleted, Labels, Ttl};
use crate::InstanceId;

pub(super) const ALL: &[Entry] = &[
    CREATE.entry(),
    LIST.entry(),
    GET.entry(),
    DELETE.entry(),
    RENEW.entry(),
    ROTATE.entry(),
    STOP.entry(),
    START.entry(),
];

const INSTANCES: &str = "/api/agent";

pub(super) const fn manage(verb: Verb, path: &'static str) -> Route {
    Route::local(verb, path, Some(Access::Scope(Scope::Instances)))
}

pub const CREATE: Endpoint<(), NewInstance, Joined> = manage(Post, INSTANCES)
    .body(RequestBody::Input)
    .headers(&[Header::new(
        IDEMPOTENCY_KEY,
        "A repeated key gives the first request's instance, for as long as that exists",
    )])
    .named("create_instance", "Create an instance");

pub const LIST: Endpoint<InstanceFilter, (), InstancePage> =
    manage(Get, INSTANCES).named("list_instances", "List instances, oldest first");

pub const GET: Endpoint<(), (), OneInstance> =
    Route::local(Get, INSTANCE, Some(Access::AnyToken)).named("get_instance", "Get an instance");

pub const DELETE: Endpoint<(), (), Deleted> =
    manage(Delete, INSTANCE).named("delete_instance", "Delete an instance and end its tunnel");

pub const RENEW: Endpoint<Renewal, Renewal, Renewed> = manage(Post, "/api/agent/{id}/renew")
    .body(RequestBody::Input)
    .named("renew_instance", "Move the end of an instance's life");

pub const ROTATE: Endpoint<(), (), Joined> =
    manage(Post, "/api/agent/{id}/rotate").named("rotate_instance", "Replace the join string");

pub const STOP: Endpoint<(), (), OneInstance> = manage(Post, "/api/agent/{id}/stop").named(
    "stop_instance",
    "Stop a launched sandbox and keep its files. It answers once that is done",
);

pub const START: Endpoint<(), (), OneInstance> = manage(Post, "/api/agent/{id}/start").named(
    "start_instance",
    "Start a launched sandbox that has stopped or failed. It answers once that runs",
);

/// `runtime_spec`, `template` or `snapshot` has the frontend launch a container. `workspace`,
/// `env_vars` and `agent` apply only then, and win over those inside `runtime_spec`
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "an object")]
pub struct NewInstance {
    /// Unique within the tenant and namespace
    #[schemars(length(max = 253))]
    pub name: Option<String>,
    #[schemars(length(max = 253))]
    pub namespace: Option<String>,
    pub labels: Option<Labels>,
    pub ttl: Option<Ttl>,
    /// Launch with this template's settings, but for those that are given
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    /// The ID or name of a snapshot, whose files and settings it starts with
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    /// Stop it after this long with no request, open stream or running turn. A request wakes it
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_stop: Option<Ttl>,
    /// What it may reach through the frontend, in place of what its template or snapshot may
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<Gateway>,
    // A `Launch`, and whatever else was sent. The answer names what was ignored.
    #[serde(flatten)]
    #[schemars(with = "Launch")]
    pub rest: Map<String, Value>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Joined {
    pub instance_id: InstanceId,
    /// The secret with which an executor joins as this instance
    pub join: String,
    /// The request's fields that had no effect
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct InstanceFilter {
    /// Only those of this name
    pub name: Option<String>,
    /// Only those in this namespace
    pub namespace: Option<String>,
    /// Only those with this status
    pub status: Option<InstanceStatus>,
    /// `key=value`, or `key` for any value
    #[serde(default)]
    pub label: Vec<String>,
    /// The size of a page: 100 by default, 1,000 at most
    pub limit: Option<NonZeroUsize>,
    /// The previous page's `next`
    pub after: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct InstancePage {
    pub instances: Vec<Instance>,
    /// The `after` of the next page, if there is one
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct OneInstance {
    pub instance: Instance,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Instance {
    pub instance_id: InstanceId,
    pub tenant: String,
    pub name: Option<String>,
    pub namespace: String,
    pub labels: Labels,
    #[schemars(with = "DateTime")]
    pub created_at: Timestamp,
    pub status: InstanceStatus,
    pub status_reason: Option<String>,
    #[schemars(with = "Option<DateTime>")]
    pub last_seen: Option<Timestamp>,
    /// When a request or stream to it last ended, or now while one is open
    #[schemars(with = "Option<DateTime>")]
    pub last_activity: Option<Timestamp>,
    /// In seconds
    pub idle_stop: Option<f64>,
    pub gateway: Option<Gateway>,
    pub executor_version: Option<String>,
    #[schemars(with = "Option<DateTime>")]
    pub expires_at: Option<Timestamp>,
    /// The join key that it came from
    pub join_key: Option<InstanceId>,
    /// The frontend started its container, so it can be stopped, started and give snapshots
    #[serde(default)]
    pub launched: bool,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case", try_from = "String")]
#[schemars(!try_from)]
pub enum InstanceStatus {
    Pending,
    Running,
    Disconnected,
    Failed,
    Stopped,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Renewal {
    /// The time from now. The query's wins over the body's. Without either, it never ends
    pub ttl: Option<Ttl>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Renewed {
    pub instance_id: InstanceId,
    #[schemars(with = "Option<DateTime>")]
    pub expires_at: Option<Timestamp>,
}

impl NewInstance {
    /// Takes `rest`, and says whether it asks for a container. A null `runtime_spec` is absent.
    pub fn take_rest(&mut self) -> (Map<String, Value>, bool) {
        const SPEC: &str = "runtime_spec";
        let mut rest = std::mem::take(&mut self.rest);
        rest.retain(|name, value| name != SPEC || !value.is_null());
        let is_launch = rest.contains_key(SPEC);
        (rest, is_launch)
    }
}

/// In any letter case.
impl TryFrom<String> for InstanceStatus {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        clap::ValueEnum::from_str(&text, true)
            .map_err(|_| "expected pending, running, disconnected, failed or stopped")
    }
}
