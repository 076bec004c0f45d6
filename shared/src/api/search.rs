//! Searching the files in a sandbox.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::feature::Feature;
use super::files::read;
use super::route::{Endpoint, Server, Transport};
use super::schema::Entry;
use super::values::{PathText, is_false};

pub(super) const ALL: &[Entry] = &[SEARCH.entry()];

pub const SEARCH: Endpoint<Search, (), Found> = read("/files/search")
    .served_by(Server::Executor(Feature::SEARCH))
    .transport(Transport::Tether)
    .implies(&["recursive"])
    .named(
        "search_files",
        "Find lines by a pattern, or files by a glob",
    );

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Search {
    pub path: PathText,
    /// A regular expression, as ripgrep takes it, to match within a line
    pub pattern: Option<String>,
    /// Only these files: a name such as `*.{c,h}`, or a path below `path` such as `src/**/*.c`.
    /// With `!` before it, all others
    pub glob: Option<String>,
    /// `pattern` is plain text
    #[serde(default)]
    pub literal: bool,
    /// For both `pattern` and `glob`
    #[serde(default)]
    pub ignore_case: bool,
    /// Leave out what git ignores. True by default
    pub gitignore: Option<bool>,
    /// The most matches. 1,000 by default, and no more than a page of a listing
    pub limit: Option<NonZeroUsize>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Found {
    /// There are more matches than the limit
    pub truncated: bool,
    /// The first 100 files and directories that could not be read
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreadable: Vec<String>,
    /// In the order of a listing, and then by line
    pub matches: Vec<Match>,
}

/// A line that matches, or without `pattern` a file
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Match {
    pub path: String,
    /// From 1
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// Without its line end. Bytes that are not UTF-8 become U+FFFD
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The line is long, so `text` is only 500 bytes around its first match
    #[serde(default, skip_serializing_if = "is_false")]
    pub text_truncated: bool,
}
