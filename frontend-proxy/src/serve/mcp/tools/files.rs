//! `write`, `edit` and `list`.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use towline_shared::api::Route;
use towline_shared::api::edit::{self, EDIT};
use towline_shared::api::files::{self, AtPath, Depth, Item, LIST, UPLOAD, Upload, Written};
use towline_shared::body;

use super::path::{MAX_PATH, Path};
use super::{Arguments, Effect, Outcome, text};
use crate::serve::mcp::bounded::{First, Lines, shorten};
use crate::serve::mcp::call::Call;

const MAX_ENTRIES: usize = 1000;

/// Write a whole text file in the sandbox, replacing any that is there and making missing directories.
/// To change part of a file, use edit.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Write {
    /// Absolute, or relative to the workspace
    path: String,
    /// All that the file is to hold
    content: String,
}

/// Replace exact text in a file in the sandbox. `old` must occur exactly once, unless `all` is set.
/// The file keeps its mode and its line ends.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Edit {
    /// Absolute, or relative to the workspace
    path: String,
    /// The text to replace, with its indentation and without the line numbers that read shows
    old: String,
    /// The text to put in its place
    new: String,
    /// Replace every occurrence
    #[serde(default)]
    all: bool,
}

/// List a directory in the sandbox, hidden and ignored files included. A directory ends in a slash,
/// and a file has its size in bytes. To find files by name, use glob.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct List {
    /// Absolute, or relative to the workspace, which is the default
    path: Option<String>,
    /// How many levels to list. 1 by default
    depth: Option<NonZeroUsize>,
}

#[derive(Deserialize)]
struct Listing {
    items: First<Item, MAX_ENTRIES>,
    truncated: bool,
    #[serde(default)]
    unreadable: First<IgnoredAny, 0>,
}

impl Arguments for Write {
    const NAME: &str = "write";
    const TITLE: &str = "Write a file";
    const ROUTE: Route = UPLOAD.route();
    const EFFECT: Effect = Effect::Destroys;

    async fn run(self, call: Call) -> Outcome {
        let limit = call.door.limits.max_upload_size;
        if self.content.len() as u64 > limit {
            return Err(body::too_large(limit).into());
        }
        let upload = Upload {
            path: Path::resolve(&call, &self.path).await?.text(),
            ..Upload::default()
        };
        let request = call.to(&UPLOAD, upload).bytes(self.content);
        let Written { size, .. } = request.answer().await?;
        text(format!("Wrote {size} bytes to {}.", self.path))
    }
}

impl Arguments for Edit {
    const NAME: &str = "edit";
    const TITLE: &str = "Edit a file";
    const ROUTE: Route = EDIT.route();
    const EFFECT: Effect = Effect::Destroys;

    async fn run(self, call: Call) -> Outcome {
        let path = Path::resolve(&call, &self.path).await?.text();
        let request = call.to(&EDIT, AtPath { path }).json(&edit::Edit {
            old: self.old,
            new: self.new,
            all: self.all,
        });
        let edit::Edited { replacements, .. } = request.answer().await?;
        text(match replacements {
            1 => format!("Made 1 replacement in {}.", self.path),
            count => format!("Made {count} replacements in {}.", self.path),
        })
    }
}

impl Arguments for List {
    const NAME: &str = "list";
    const TITLE: &str = "List a directory";
    const ROUTE: Route = LIST.route();
    const EFFECT: Effect = Effect::Reads;

    async fn run(self, call: Call) -> Outcome {
        let path = Path::resolve(&call, &self.path.unwrap_or_default()).await?;
        let query = files::List {
            path: path.text(),
            recursive: self.depth.is_some(),
            max_depth: self.depth.map(|depth| Depth(depth.get())),
            after: None,
        };
        let listing: Listing = call.to(&LIST, query).answer().await?;
        let entry = |item: &Item| {
            let name = shorten(path.show(&item.path), MAX_PATH);
            match (&item.link_target, item.is_directory) {
                (Some(target), _) => format!("{name} -> {}", shorten(target, MAX_PATH)),
                (None, true) => format!("{name}/"),
                (None, false) => format!("{name}\t{}", item.size),
            }
        };
        let lines: Lines = listing.items.items.iter().map(entry).collect();
        let (shown, unreadable) = (lines.count(), listing.unreadable.total);
        let notes = [
            (listing.items.total == 0).then(|| "The directory is empty.".to_owned()),
            (listing.truncated || shown < listing.items.total).then(|| {
                format!(
                    "Only the first {shown} entries are shown. List a subdirectory, or use glob."
                )
            }),
            (unreadable > 0).then(|| format!("Directories that could not be read: {unreadable}.")),
        ];
        text(lines.finish(notes.into_iter().flatten()))
    }
}
