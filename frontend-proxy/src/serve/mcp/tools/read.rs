//! `read`: some of a file's lines, or an image.

use std::num::NonZeroU64;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rmcp::model::ContentBlock;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::timeout_at;
use towline_shared::api::Route;
use towline_shared::api::files::{AtPath, DOWNLOAD};

use super::path::Path;
use super::{Arguments, Effect, Outcome, text};
use crate::sandbox::reading::{self, Content, Line, Page, Span, Unreadable};
use crate::serve::mcp::bounded::{Lines, MAX_TEXT};
use crate::serve::mcp::call::{Call, MAX_WAIT, cutoff};
use crate::serve::mcp::failure::Failure;

const DEFAULT_LINES: u64 = 2000;

/// Read a file in the sandbox. Each line of text comes after its number and a tab, which are not part
/// of the file. A long file is cut, and the last line then says how to go on. A PNG, JPEG, GIF or WebP
/// file comes as an image.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Read {
    /// Absolute, or relative to the workspace
    path: String,
    /// The first line to read, from 1
    offset: Option<u64>,
    /// The most lines to read. 2000 by default
    limit: Option<NonZeroU64>,
}

impl Arguments for Read {
    const NAME: &str = "read";
    const TITLE: &str = "Read a file";
    const ROUTE: Route = DOWNLOAD.route();
    const EFFECT: Effect = Effect::Reads;

    async fn run(self, call: Call) -> Outcome {
        let path = Path::resolve(&call, &self.path).await?.text();
        let span = Span {
            first: self.offset.unwrap_or(1),
            most_lines: self.limit.map_or(DEFAULT_LINES, NonZeroU64::get),
            enough_bytes: MAX_TEXT,
        };
        let deadline = cutoff(call.deadline(MAX_WAIT)?);
        let silent = "the sandbox did not answer in time. It may be waking, so call again.";
        let file = timeout_at(deadline, call.to(&DOWNLOAD, AtPath { path }).send()).await;
        let file = file.map_err(|_| Failure::new(silent))??;
        let content = timeout_at(deadline, reading::read(file, span)).await;
        let content = content.map_err(|_| too_far("take too long to reach"))?;
        match content.map_err(explain)? {
            Content::Image { media_type, bytes } => {
                Ok(ContentBlock::image(STANDARD.encode(bytes), media_type))
            }
            Content::Text(page) => show(&page),
        }
    }
}

fn show(page: &Page) -> Outcome {
    match (page.lines.len(), page.skipped) {
        (0, 0) => return text("[The file is empty.]"),
        (0, last) => {
            let message = format!("the file ends at line {last}. Give a lower offset.");
            return Err(Failure::new(message));
        }
        _ => {}
    }
    let numbered = |(number, line): (u64, &Line)| {
        let mark = if line.is_cut { "…" } else { "" };
        format!("{number}\t{}{mark}", line.text)
    };
    let first = page.skipped + 1;
    let lines: Lines = (first..).zip(&page.lines).map(numbered).collect();
    let (shown, left_out) = page.lines.split_at(lines.count());
    let next = first + shown.len() as u64;
    let long = "A line that ends in … is longer than is shown. Use exec to see the rest.";
    let notes = [
        shown.iter().any(|it| it.is_cut).then(|| long.to_owned()),
        (page.has_more || !left_out.is_empty())
            .then(|| format!("The file goes on. For more, read it with offset={next}.")),
    ];
    text(lines.finish(notes.into_iter().flatten()))
}

fn explain(cause: Unreadable) -> Failure {
    Failure::new(match cause {
        Unreadable::LargeImage => {
            "the image is over 3.75 MB. Make a smaller copy with exec, and read that."
        }
        Unreadable::Utf16 => {
            "the file is in UTF-16. Convert it with exec, as by `iconv -f UTF-16 -t UTF-8`."
        }
        Unreadable::Binary => {
            "the file is binary, and no image. Examine it with exec, as by `file` or `od`."
        }
        Unreadable::TooFar => return too_far("end over 256 MB into the file"),
        Unreadable::Broken(error) => return error.into(),
    })
}

fn too_far(cause: &str) -> Failure {
    Failure::new(format!(
        "those lines {cause}. Get them with exec, as by `sed -n 'FIRST,LASTp' FILE`."
    ))
}
