//! Snapshots: a launched sandbox's files and settings at one moment, from which others start.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::instances::manage;
use super::route::Verb::{Delete, Get, Post};
use super::route::{Endpoint, RequestBody};
use super::schema::Entry;
use super::values::{DateTime, Deleted};
use crate::InstanceId;

pub(super) const ALL: &[Entry] = &[CREATE.entry(), LIST.entry(), DELETE.entry()];

pub const CREATE: Endpoint<(), NewSnapshot, Snapshot> = manage(Post, "/api/agent/{id}/snapshots")
    .body(RequestBody::Input)
    .named("create_snapshot", "Save a sandbox's files and settings");

pub const LIST: Endpoint<(), (), Snapshots> =
    manage(Get, "/api/snapshots").named("list_snapshots", "List snapshots, oldest first");

pub const DELETE: Endpoint<(), (), Deleted> = manage(Delete, "/api/snapshots/{snapshot_id}")
    .named("delete_snapshot", "Delete a snapshot. Its forks stay");

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct NewSnapshot {
    /// Unique within the tenant
    #[schemars(length(max = 253))]
    pub name: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Snapshot {
    pub snapshot_id: InstanceId,
    pub name: Option<String>,
    pub tenant: String,
    /// The instance that it was taken of, which may be gone
    pub instance_id: InstanceId,
    /// The image that the first of its ancestors started from
    pub image: String,
    #[schemars(with = "DateTime")]
    pub created_at: Timestamp,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Snapshots {
    pub snapshots: Vec<Snapshot>,
}
