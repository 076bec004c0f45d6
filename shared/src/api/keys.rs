//! Join keys, tokens and SSH keys.

use std::num::NonZeroU32;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::gateway::Gateway;
use super::route::Verb::{Delete, Get, Post};
use super::route::{Endpoint, RequestBody, Route};
use super::schema::Entry;
use super::scope::{Access, Scope};
use super::values::{DateTime, Deleted, Labels, Ttl};
use crate::InstanceId;

pub(super) const ALL: &[Entry] = &[
    CREATE_JOIN_KEY.entry(),
    LIST_JOIN_KEYS.entry(),
    DELETE_JOIN_KEY.entry(),
    MINT_TOKEN.entry(),
    REVOKE_TOKENS.entry(),
    ADD_SSH_KEY.entry(),
    LIST_SSH_KEYS.entry(),
    DELETE_SSH_KEY.entry(),
];

const JOIN_KEYS: &str = "/api/join-keys";
const SSH_KEYS: &str = "/api/ssh-keys";
const MANAGE: Option<Access> = Some(Access::Scope(Scope::Instances));
const FULL: Option<Access> = Some(Access::Full);

pub const CREATE_JOIN_KEY: Endpoint<(), NewJoinKey, CreatedJoinKey> =
    Route::local(Post, JOIN_KEYS, MANAGE)
        .body(RequestBody::Input)
        .named("create_join_key", "Make one join string for many sandboxes");

pub const LIST_JOIN_KEYS: Endpoint<(), (), Keys<JoinKey>> =
    Route::local(Get, JOIN_KEYS, MANAGE).named("list_join_keys", "List join keys");

pub const DELETE_JOIN_KEY: Endpoint<(), (), Deleted> =
    Route::local(Delete, "/api/join-keys/{key}", MANAGE)
        .named("delete_join_key", "Delete a join key");

pub const MINT_TOKEN: Endpoint<(), NewToken, Token> =
    Route::local(Post, "/api/tokens", Some(Access::AnyToken))
        .body(RequestBody::Input)
        .named(
            "mint_token",
            "Make a token that is no wider than the caller's and ends no later",
        );

pub const REVOKE_TOKENS: Endpoint<(), Revocation, Revoked> =
    Route::local(Post, "/api/tokens/revoke", FULL)
        .body(RequestBody::Input)
        .named(
            "revoke_tokens",
            "End one token or a tenant's earlier ones, and all minted from them",
        );

pub const ADD_SSH_KEY: Endpoint<(), NewSshKey, AddedSshKey> = Route::local(Post, SSH_KEYS, FULL)
    .body(RequestBody::Input)
    .named("add_ssh_key", "Register a public key for SSH");

pub const LIST_SSH_KEYS: Endpoint<(), (), Keys<SshKey>> =
    Route::local(Get, SSH_KEYS, FULL).named("list_ssh_keys", "List SSH keys");

pub const DELETE_SSH_KEY: Endpoint<(), (), Deleted> =
    Route::local(Delete, "/api/ssh-keys/{key}", FULL)
        .named("delete_ssh_key", "Delete an SSH key and end its sessions");

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Keys<Key> {
    pub keys: Vec<Key>,
}

// These requests refuse unknown fields, since a misspelt limit would make a key that has none.

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct NewJoinKey {
    /// Given to each instance
    pub labels: Option<Labels>,
    /// The most instances at once
    #[schemars(range(max = u32::MAX))]
    pub max_instances: Option<NonZeroU32>,
    /// How long the key admits new executors
    pub ttl: Option<Ttl>,
    /// Given to each instance
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<Gateway>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct CreatedJoinKey {
    pub key_id: InstanceId,
    pub join: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct JoinKey {
    pub key_id: InstanceId,
    pub tenant: String,
    pub labels: Labels,
    pub gateway: Option<Gateway>,
    pub max_instances: Option<i64>,
    /// Those that came from it and have not been deleted
    pub instances: i64,
    #[schemars(with = "DateTime")]
    pub created_at: Timestamp,
    #[schemars(with = "Option<DateTime>")]
    pub expires_at: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct NewToken {
    /// The instance to confine it to
    #[schemars(with = "Option<InstanceId>")]
    pub instance: Option<String>,
    /// Scopes, separated by spaces
    pub scope: Option<String>,
    /// Makes it a link to this one file
    #[schemars(pattern(r"^/[^\x00]*$"))]
    pub path: Option<String>,
    pub ttl: Ttl,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Token {
    pub token: String,
    pub jti: String,
    #[schemars(with = "DateTime")]
    pub expires_at: Timestamp,
}

/// Has either `jti` or `before`
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
#[schemars(extend("anyOf" = [{"required": ["jti"]}, {"required": ["before"]}]))]
pub struct Revocation {
    /// One token's ID
    #[schemars(length(max = 253))]
    pub jti: Option<String>,
    /// All tokens issued before this time, in seconds since 1970
    #[schemars(range(min = 0))]
    pub before: Option<f64>,
    /// For the operator: whose tokens
    #[schemars(length(max = 253))]
    pub tenant: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Revoked {
    status: RevokedStatus,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum RevokedStatus {
    #[default]
    Revoked,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct NewSshKey {
    /// One line, as in `authorized_keys`
    pub public_key: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct AddedSshKey {
    pub key_id: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct SshKey {
    pub key_id: String,
    pub tenant: String,
    pub fingerprint: String,
    pub public_key: String,
    #[schemars(with = "DateTime")]
    pub created_at: Timestamp,
}
