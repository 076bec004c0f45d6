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

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct FileAsUser {
    pub path: Option<String>,
    pub user: Option<String>,
}
