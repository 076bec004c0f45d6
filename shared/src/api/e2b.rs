//! E2B's sandbox API, between the frontend and the executor. Only the frontend's E2B door calls these
//! routes, and their bodies, statuses and errors are E2B's own.

use serde::{Deserialize, Serialize};

use super::feature::Feature;
use super::route::Verb::{self, Get, Post};
use super::route::{Endpoint, ReplyKind, RequestBody, Route, Transport};
use super::scope::{Access, Scope};

/// The media type of a Connect stream, in a request and in an answer.
pub const CONNECT_STREAM: &str = "application/connect+json";

/// How long a call may last.
pub const CONNECT_TIMEOUT: &str = "Connect-Timeout-Ms";

/// After how many idle seconds a stream is to get a keepalive.
pub const KEEPALIVE_INTERVAL: &str = "Keepalive-Ping-Interval";

/// Some of E2B's clients take no other key than this and lower-case hex.
const KEY_PREFIX: &str = "e2b_";

/// A token as an API key that every client takes.
pub fn key_of(token: &str) -> String {
    format!("{KEY_PREFIX}{}", hex::encode(token))
}

/// The token that an API key holds, in hex or as it is.
pub fn token_in_key(key: &[u8]) -> Vec<u8> {
    let digits = key.strip_prefix(KEY_PREFIX.as_bytes());
    let token = digits.and_then(|digits| hex::decode(digits).ok());
    token.unwrap_or_else(|| key.to_vec())
}

const fn e2b(verb: Verb, path: &'static str, scope: Scope) -> Route {
    Route::inside(verb, path, Access::Scope(scope), Feature::E2B)
        .reply(ReplyKind::BareJson)
        .transport(Transport::Tether)
}

pub const PROCESS: Endpoint<AsUser, (), ()> =
    e2b(Post, "/e2b/process.Process/{method}", Scope::Exec)
        .body(RequestBody::Bytes)
        .named("e2b_process", "A method of E2B's Process service");

/// Its methods that only read need only `files:read`.
pub const FILESYSTEM: Endpoint<AsUser, (), ()> = e2b(
    Post,
    "/e2b/filesystem.Filesystem/{method}",
    Scope::FilesWrite,
)
.body(RequestBody::Bytes)
.named("e2b_filesystem", "A method of E2B's Filesystem service");

pub const DOWNLOAD: Endpoint<FileAsUser, (), ()> = e2b(Get, "/e2b/files", Scope::FilesRead)
    .reply(ReplyKind::File(&["application/octet-stream"]))
    .statuses(&[200, 206])
    .named("e2b_download", "Read a file, as E2B does");

pub const UPLOAD: Endpoint<FileAsUser, (), ()> = e2b(Post, "/e2b/files", Scope::FilesWrite)
    .body(RequestBody::Upload)
    .named("e2b_upload", "Write files, as E2B does");

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct AsUser {
    pub user: Option<String>,
}

/// More of the query of `Start`, for the process's environment.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SandboxNames {
    pub sandbox_id: Option<String>,
    pub template_id: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct FileAsUser {
    pub path: Option<String>,
    pub user: Option<String>,
}
