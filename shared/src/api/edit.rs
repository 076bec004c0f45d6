//! Replacing text in a file in a sandbox.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::feature::Feature;
use super::files::AtPath;
use super::route::Verb::Post;
use super::route::{Endpoint, RequestBody, Route, Transport};
use super::schema::Entry;
use super::scope::Access;

pub(super) const ALL: &[Entry] = &[EDIT.entry()];

pub const EDIT: Endpoint<AtPath, Edit, Edited> =
    Route::inside(Post, "/files/edit", Access::Edit, Feature::EDIT)
        .with_user(true)
        .body(RequestBody::Input)
        .transport(Transport::Tether)
        .named("edit_file", "Replace exact text in a file, atomically");

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with old and new")]
pub struct Edit {
    /// The exact text to replace. LF and CRLF match each other
    #[schemars(length(min = 1))]
    pub old: String,
    /// What takes its place, with the file's own line ends
    pub new: String,
    /// Replace every match. Without it, there must be exactly one
    #[serde(default)]
    pub all: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Edited {
    pub success: bool,
    pub path: String,
    pub replacements: u64,
}
