//! `read`: some of a file's lines, or an image. It holds only what it returns.

use std::num::NonZeroU64;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::{Stream, TryStreamExt};
use rmcp::model::ContentBlock;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::timeout_at;
use towline_shared::api::Route;
use towline_shared::api::files::{AtPath, DOWNLOAD};
use towline_shared::limits::MB;
use towline_shared::text::{Encoding, strip_bom};
use towline_shared::{ApiError, body, image};

use super::path::Path;
use super::{Arguments, Effect, Outcome, text};
use crate::serve::mcp::bounded::{Lines, shorten};
use crate::serve::mcp::call::{Call, MAX_WAIT, cutoff};
use crate::serve::mcp::failure::Failure;

const DEFAULT_LINES: u64 = 2000;
const MAX_LINE: usize = 8 * 1024;

/// In base64 it is the 5 MB that Claude takes.
const MAX_IMAGE: usize = 3840 * 1024;

/// The most of a file that passes through the frontend in search of its lines.
const MAX_SCAN: u64 = 256 * MB;

/// The start of a file, by which its kind is known.
const SAMPLE: usize = 8 * 1024;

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

/// The lines of a file that were asked for, gathered as its bytes pass.
struct Range {
    first: u64,
    limit: u64,
    /// That of the line in `line`.
    number: u64,
    /// Its start, which is all that is shown of a long one.
    line: Vec<u8>,
    lines: Lines,
    has_long_line: bool,
}

impl Arguments for Read {
    const NAME: &str = "read";
    const TITLE: &str = "Read a file";
    const ROUTE: Route = DOWNLOAD.route();
    const EFFECT: Effect = Effect::Reads;

    async fn run(self, call: Call) -> Outcome {
        let path = Path::resolve(&call, &self.path).await?.text();
        let file = call.to(&DOWNLOAD, AtPath { path }).send().await?;
        let mut chunks = file.into_data_stream().map_err(body::incomplete);
        let mut start = Vec::new();
        fill(&mut start, &mut chunks, SAMPLE).await?;
        if let Some(kind) = image::media_type(&start) {
            fill(&mut start, &mut chunks, MAX_IMAGE + 1).await?;
            if start.len() > MAX_IMAGE {
                return Err(Failure::new(
                    "the image is over 3.75 MB. Make a smaller copy with exec, and read that.",
                ));
            }
            return Ok(ContentBlock::image(STANDARD.encode(start), kind));
        }
        check_is_text(&start)?;
        let mut range = Range {
            first: self.offset.unwrap_or(1).max(1),
            limit: self.limit.map_or(DEFAULT_LINES, NonZeroU64::get),
            number: 1,
            line: Vec::new(),
            lines: Lines::default(),
            has_long_line: false,
        };
        let mut is_cut = !range.take(strip_bom(&start));
        let (cutoff, mut scanned) = (cutoff(call.deadline(MAX_WAIT)?), start.len() as u64);
        while !is_cut {
            let next = timeout_at(cutoff, chunks.try_next()).await;
            let Some(chunk) = next.map_err(|_| too_far("take too long to reach"))?? else {
                break;
            };
            scanned += chunk.len() as u64;
            if scanned > MAX_SCAN {
                return Err(too_far("end over 256 MB into the file"));
            }
            is_cut = !range.take(&chunk);
        }
        is_cut = is_cut || (!range.line.is_empty() && !range.end_line());
        range.finish(is_cut)
    }
}

impl Range {
    /// False once the file has more than is to be shown.
    fn take(&mut self, bytes: &[u8]) -> bool {
        bytes.split_inclusive(|&byte| byte == b'\n').all(|piece| {
            // A few bytes over the limit show that the line is longer, whatever its end.
            let room = MAX_LINE + 8 - self.line.len();
            self.line.extend(&piece[..piece.len().min(room)]);
            (self.lines.count() as u64) < self.limit && (!piece.ends_with(b"\n") || self.end_line())
        })
    }

    /// False if the line does not fit.
    fn end_line(&mut self) -> bool {
        if self.number >= self.first {
            let line = String::from_utf8_lossy(&self.line);
            let line = line.strip_suffix('\n').unwrap_or(&line);
            let line = line.strip_suffix('\r').unwrap_or(line);
            let numbered = format!("{}\t{}", self.number, shorten(line, MAX_LINE));
            if !self.lines.add(&numbered) {
                return false;
            }
            self.has_long_line |= line.len() > MAX_LINE;
        }
        self.line.clear();
        self.number += 1;
        true
    }

    fn finish(self, is_cut: bool) -> Outcome {
        let (next, last) = (self.number, self.number - 1);
        match (self.lines.count(), last) {
            (0, 0) => return text("[The file is empty.]"),
            (0, _) => {
                let message = format!("the file ends at line {last}. Give a lower offset.");
                return Err(Failure::new(message));
            }
            _ => {}
        }
        let long = "A line that ends in … is longer than is shown. Use exec to see the rest.";
        let notes = [
            self.has_long_line.then(|| long.to_owned()),
            is_cut.then(|| format!("The file goes on. For more, read it with offset={next}.")),
        ];
        text(self.lines.finish(notes.into_iter().flatten()))
    }
}

/// Reads until `bytes` has `wanted` or more, or the file ends.
async fn fill(
    bytes: &mut Vec<u8>,
    chunks: &mut (impl Stream<Item = Result<bytes::Bytes, ApiError>> + Unpin),
    wanted: usize,
) -> Result<(), ApiError> {
    while bytes.len() < wanted
        && let Some(chunk) = chunks.try_next().await?
    {
        bytes.extend_from_slice(&chunk);
    }
    Ok(())
}

fn too_far(cause: &str) -> Failure {
    Failure::new(format!(
        "those lines {cause}. Get them with exec, as by `sed -n 'FIRST,LASTp' FILE`."
    ))
}

fn check_is_text(start: &[u8]) -> Result<(), Failure> {
    Err(Failure::new(match Encoding::of(start) {
        Encoding::Utf16Le | Encoding::Utf16Be => {
            "the file is in UTF-16. Convert it with exec, as by `iconv -f UTF-16 -t UTF-8`."
        }
        _ if start[..start.len().min(SAMPLE)].contains(&0) => {
            "the file is binary, and no image. Examine it with exec, as by `file` or `od`."
        }
        _ => return Ok(()),
    }))
}
