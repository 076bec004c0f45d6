//! Links that open a port of a sandbox in a browser.

use std::num::NonZeroU16;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::route::Verb::{Delete, Get, Post};
use super::route::{Endpoint, RequestBody, Route};
use super::schema::Entry;
use super::scope::{Access, Scope};
use super::values::{DateTime, Deleted, Ttl};

pub(super) const ALL: &[Entry] = &[CREATE.entry(), LIST.entry(), DELETE.entry()];

const PREVIEWS: &str = "/api/agent/{id}/previews";
const PORTS: Option<Access> = Some(Access::Scope(Scope::Ports));

pub const CREATE: Endpoint<(), NewPreview, Preview> = Route::local(Post, PREVIEWS, PORTS)
    .body(RequestBody::Input)
    .named("create_preview", "Make a link to a port");

pub const LIST: Endpoint<(), (), Previews> = Route::local(Get, PREVIEWS, PORTS)
    .named("list_previews", "List an instance's previews, oldest first");

pub const DELETE: Endpoint<(), (), Deleted> =
    Route::local(Delete, "/api/agent/{id}/previews/{preview_id}", PORTS)
        .named("delete_preview", "End a preview and its open streams");

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct NewPreview {
    pub port: NonZeroU16,
    /// How long it lasts. A day by default
    pub ttl: Option<Ttl>,
    /// Let anyone in who knows the address
    pub public: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Preview {
    pub preview_id: String,
    /// A private preview's holds its secret only in the answer that made it
    pub url: String,
    pub port: u16,
    pub public: bool,
    #[schemars(with = "DateTime")]
    pub created_at: Timestamp,
    #[schemars(with = "DateTime")]
    pub expires_at: Timestamp,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Previews {
    pub previews: Vec<Preview>,
}
