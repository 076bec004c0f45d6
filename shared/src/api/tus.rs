//! Resumable uploads, by version 1.0.0 of the tus protocol.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::feature::Feature;
use super::files::write;
use super::route::Verb::{self, Delete, Get, Options, Patch, Post};
use super::route::{Endpoint, Header, RequestBody, Route};
use super::schema::Entry;

pub(super) const ALL: &[Entry] = &[
    DESCRIBE.entry(),
    CREATE.entry(),
    GET.entry(),
    CONTINUE.entry(),
    OVERRIDE.entry(),
    DELETE.entry(),
];

pub const VERSION: &str = "1.0.0";

/// The `Content-Type` of a body that continues an upload.
pub const PART_TYPE: &str = "application/offset+octet-stream";

/// The names of the protocol's headers.
pub mod header {
    pub const RESUMABLE: &str = "Tus-Resumable";
    pub const VERSION: &str = "Tus-Version";
    pub const EXTENSION: &str = "Tus-Extension";
    pub const MAX_SIZE: &str = "Tus-Max-Size";
    pub const OFFSET: &str = "Upload-Offset";
    pub const LENGTH: &str = "Upload-Length";
    pub const METADATA: &str = "Upload-Metadata";
    pub const EXPIRES: &str = "Upload-Expires";
    pub const METHOD_OVERRIDE: &str = "X-HTTP-Method-Override";
}

/// The flags in `Upload-Metadata` that need more of an executor than the route does.
pub const METADATA_FLAGS: &[(&str, Feature)] = &[("in_place", Feature::IN_PLACE)];

const UPLOADS: &str = "/files/uploads";
const UPLOAD: &str = "/files/uploads/{upload}";

const RESUMABLE: Header = Header::new(header::RESUMABLE, "The version of tus")
    .one_of(&[VERSION])
    .required();
const OFFSET: Header = Header::new(header::OFFSET, "Where the body goes");
const METHOD: Header =
    Header::new(header::METHOD_OVERRIDE, "The method that is meant").one_of(&["PATCH", "DELETE"]);

pub const DESCRIBE: Endpoint<(), (), ()> = write(Options, UPLOADS)
    .with_user(false)
    .statuses(&[204])
    .named("describe_tus", "What the tus server supports");

pub const CREATE: Endpoint<(), (), CreatedUpload> = write(Post, UPLOADS)
    .statuses(&[201])
    .headers(&[
        RESUMABLE,
        Header::new(header::LENGTH, "The file's size").required(),
        Header::new(
            header::METADATA,
            "`path`, and optionally `mode`, `sha256` and `in_place`, each with its value in base64",
        )
        .required(),
    ])
    .named("create_upload", "Begin a resumable upload");

/// An upload keeps the user that it was created with.
const fn on_upload(verb: Verb) -> Route {
    write(verb, UPLOAD).with_user(false)
}

// An override on any of these can turn it into any other.
const ANY_STATUS: &[u16] = &[204, 200];

pub const GET: Endpoint<(), (), UploadProgress> = on_upload(Get)
    .statuses(&[200, 204])
    .headers(&[RESUMABLE, OFFSET, METHOD])
    .named(
        "get_upload",
        "How far an upload has come. tus clients use HEAD",
    );

pub const CONTINUE: Endpoint<(), (), ()> = on_upload(Patch)
    .body(RequestBody::Part)
    .statuses(ANY_STATUS)
    .headers(&[RESUMABLE, OFFSET.required(), METHOD])
    .named(
        "continue_upload",
        "Add to an upload, and commit it if it is then whole",
    );

pub const OVERRIDE: Endpoint<(), (), ()> = on_upload(Post)
    .body(RequestBody::Part)
    .statuses(ANY_STATUS)
    .headers(&[RESUMABLE, OFFSET, METHOD.required()])
    .named(
        "override_upload",
        "PATCH or DELETE, for a client that can only POST",
    );

pub const DELETE: Endpoint<(), (), ()> = on_upload(Delete)
    .statuses(ANY_STATUS)
    .headers(&[RESUMABLE, OFFSET, METHOD])
    .named("delete_upload", "Give an upload up");

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct CreatedUpload {
    pub upload_id: Uuid,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct UploadProgress {
    pub upload_id: Uuid,
    pub offset: u64,
    pub length: u64,
}
