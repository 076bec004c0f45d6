//! Reading a download as an image, or as some lines of text. It holds only what it returns.

use std::io::BufRead;

use axum::body::{Body, BodyDataStream};
use bytes::Bytes;
use futures_util::TryStreamExt;
use towline_shared::limits::MB;
use towline_shared::text::{Encoding, strip_bom};
use towline_shared::{ApiError, body, image};

const MAX_LINE: usize = 8 * 1024;

/// In base64 it is the 5 MB that Claude takes.
const MAX_IMAGE: usize = 3840 * 1024;

/// The most of a file that passes through the frontend in search of its lines.
const MAX_SCAN: u64 = 256 * MB;

/// The start of a file, by which its kind is known.
const SAMPLE: usize = 8 * 1024;

/// Which lines are wanted, if the file is text.
pub(crate) struct Span {
    /// From 1.
    pub(crate) first: u64,
    pub(crate) most_lines: u64,
    /// No line is added once they have this many bytes.
    pub(crate) enough_bytes: usize,
}

pub(crate) enum Content {
    Image {
        media_type: &'static str,
        bytes: Vec<u8>,
    },
    Text(Page),
}

#[derive(Default)]
pub(crate) struct Page {
    /// How many lines came before the span.
    pub(crate) skipped: u64,
    pub(crate) lines: Vec<Line>,
    pub(crate) has_more: bool,
}

/// Without its line end.
pub(crate) struct Line {
    pub(crate) text: String,
    /// The line is longer than `text`.
    pub(crate) is_cut: bool,
}

pub(crate) enum Unreadable {
    LargeImage,
    Utf16,
    Binary,
    /// The span ends past [`MAX_SCAN`].
    TooFar,
    Broken(ApiError),
}

/// Gathers a page as the file's bytes pass.
struct Picker {
    span: Span,
    page: Page,
    size: usize,
    /// The start of the line that has not ended yet.
    line: Vec<u8>,
}

pub(crate) async fn read(file: Body, span: Span) -> Result<Content, Unreadable> {
    let (mut chunks, mut start) = (file.into_data_stream(), Vec::new());
    fill(&mut start, &mut chunks, SAMPLE).await?;
    if let Some(media_type) = image::media_type(&start) {
        let mut bytes = start;
        fill(&mut bytes, &mut chunks, MAX_IMAGE + 1).await?;
        return match bytes.len() > MAX_IMAGE {
            true => Err(Unreadable::LargeImage),
            false => Ok(Content::Image { media_type, bytes }),
        };
    }
    if Encoding::of(&start) != Encoding::Utf8 {
        return Err(Unreadable::Utf16);
    }
    if start[..start.len().min(SAMPLE)].contains(&0) {
        return Err(Unreadable::Binary);
    }
    let mut picker = Picker {
        span,
        page: Page::default(),
        size: 0,
        line: Vec::new(),
    };
    picker.take(strip_bom(&start));
    let mut scanned = start.len() as u64;
    while !picker.page.has_more
        && let Some(chunk) = next(&mut chunks).await?
    {
        scanned += chunk.len() as u64;
        if scanned > MAX_SCAN {
            return Err(Unreadable::TooFar);
        }
        picker.take(&chunk);
    }
    if !picker.line.is_empty() {
        picker.end_line();
    }
    Ok(Content::Text(picker.page))
}

impl Picker {
    fn take(&mut self, mut bytes: &[u8]) {
        while let (rest, Ok(length @ 1..)) = (bytes, bytes.skip_until(b'\n')) {
            let piece = &rest[..length];
            let count = self.page.lines.len() as u64;
            if count >= self.span.most_lines || self.size >= self.span.enough_bytes {
                self.page.has_more = true;
                return;
            }
            // A few bytes over the limit show that the line is longer, whatever its end.
            let room = MAX_LINE + 8 - self.line.len();
            self.line.extend(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        if self.page.skipped + 1 < self.span.first {
            self.page.skipped += 1;
        } else {
            let line = String::from_utf8_lossy(&self.line);
            let line = line.strip_suffix('\n').unwrap_or(&line);
            let line = line.strip_suffix('\r').unwrap_or(line);
            let text = line[..line.floor_char_boundary(MAX_LINE)].to_owned();
            self.size += text.len() + 1;
            let is_cut = line.len() > MAX_LINE;
            self.page.lines.push(Line { text, is_cut });
        }
        self.line.clear();
    }
}

/// Reads until `bytes` has `wanted` or more, or the file ends.
async fn fill(
    bytes: &mut Vec<u8>,
    chunks: &mut BodyDataStream,
    wanted: usize,
) -> Result<(), Unreadable> {
    while bytes.len() < wanted
        && let Some(chunk) = next(chunks).await?
    {
        bytes.extend_from_slice(&chunk);
    }
    Ok(())
}

async fn next(chunks: &mut BodyDataStream) -> Result<Option<Bytes>, Unreadable> {
    let chunk = chunks.try_next().await;
    chunk.map_err(body::incomplete).map_err(Unreadable::Broken)
}
