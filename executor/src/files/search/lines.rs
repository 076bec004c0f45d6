//! The lines of one file that match, through a buffer that never grows. Everything here blocks.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;

use memchr::{memchr, memchr_iter, memrchr};

use super::pattern::{Matcher, Pattern};
use super::text::decoded;

/// A search can be stopped only between two buffers, so a larger pattern gets a smaller one.
const BUFFER_SIZES: (usize, usize) = (8 * 1024, 64 * 1024);
const PATTERN_SIZE_TIMES_BUFFER_SIZE: u64 = 1 << 33;

/// As for git, a file with a NUL this near its start is binary.
const BINARY_WITHIN: usize = 8000;

/// How much of a line is given, and how much of that may come before the match.
const MAX_TEXT: usize = 500;
const LEAD: usize = 100;

/// What a piece of a long line has on either side of the part that is searched. Anchors see it, and it
/// lets the match be shown as any other is.
const MARGIN: usize = MAX_TEXT + 4;

pub(super) struct Line<'a> {
    pub(super) number: u64,
    pub(super) text: &'a [u8],
    pub(super) is_cut: bool,
}

pub(super) struct Lines<'a> {
    matcher: Matcher<'a>,
    buffer: Vec<u8>,
}

/// Takes the lines that match.
pub(super) trait Sink {
    fn add(&mut self, line: Line);
    fn wants_more(&self) -> bool;
}

impl<'a> Lines<'a> {
    pub(super) fn new(pattern: &'a Pattern) -> Self {
        let size = PATTERN_SIZE_TIMES_BUFFER_SIZE / pattern.size().max(1) as u64;
        Self {
            matcher: pattern.matcher(),
            buffer: vec![0; (size as usize).clamp(BUFFER_SIZES.0, BUFFER_SIZES.1)],
        }
    }

    /// A line that is longer than the buffer is searched in pieces that overlap.
    pub(super) fn search(&mut self, file: File, sink: &mut impl Sink) -> io::Result<()> {
        let mut text = decoded(file)?;
        let (buffer, matcher) = (&mut self.buffer[..], &mut self.matcher);
        let mut filled = fill(&mut text, buffer, 0)?;
        if memchr(0, &buffer[..filled.min(BINARY_WITHIN)]).is_some() {
            return Ok(());
        }
        // Of the buffer's first line: its number, where to search it from, and whether it has matched.
        let (mut number, mut from, mut has_matched) = (1, 0, false);
        while sink.wants_more() {
            let is_last = filled < buffer.len();
            let whole = match is_last {
                true => Some(filled),
                false => memrchr(b'\n', buffer).map(|end| end + 1),
            };
            let done = if let Some(whole) = whole {
                let lines = &buffer[..whole];
                let start = if has_matched {
                    line_around(lines, 0).end + 1
                } else {
                    from
                };
                search_lines(matcher, lines, start, number, sink);
                if is_last {
                    break;
                }
                number += memchr_iter(b'\n', lines).count() as u64;
                (from, has_matched) = (0, false);
                whole
            } else {
                let within = from..filled - MARGIN;
                if !has_matched
                    && matcher.candidate(buffer, within.clone()).is_some()
                    && let Some(start) = matcher.find(buffer, within)
                {
                    sink.add(Line::around(number, buffer, start));
                    has_matched = true;
                }
                from = MARGIN;
                filled - filled / 4 - 2 * MARGIN
            };
            buffer.copy_within(done.., 0);
            filled = fill(&mut text, buffer, filled - done)?;
        }
        Ok(())
    }
}

/// Searches whole `lines` from the byte `from` on. The first has that `number`.
fn search_lines(
    matcher: &mut Matcher,
    lines: &[u8],
    mut from: usize,
    mut number: u64,
    sink: &mut impl Sink,
) {
    let (end, mut counted) = (lines.strip_suffix(b"\n").unwrap_or(lines).len(), 0);
    while from < lines.len()
        && let Some(place) = matcher.candidate(lines, from..end)
        && sink.wants_more()
    {
        let line = line_around(lines, place);
        let text = &lines[line.clone()];
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        if let Some(start) = matcher.find(text, from.saturating_sub(line.start)..text.len()) {
            number += memchr_iter(b'\n', &lines[counted..line.start]).count() as u64;
            counted = line.start;
            sink.add(Line::around(number, text, start));
        }
        from = line.end + 1;
    }
}

/// Without its line feed.
fn line_around(lines: &[u8], place: usize) -> Range<usize> {
    let start = memrchr(b'\n', &lines[..place]).map_or(0, |before| before + 1);
    start..memchr(b'\n', &lines[place..]).map_or(lines.len(), |after| place + after)
}

/// Returns how much of `buffer` is filled, which is all of it until the end.
fn fill(text: &mut impl Read, buffer: &mut [u8], mut filled: usize) -> io::Result<usize> {
    while filled < buffer.len() {
        match text.read(&mut buffer[filled..])? {
            0 => break,
            count => filled += count,
        }
    }
    Ok(filled)
}

impl<'a> Line<'a> {
    fn around(number: u64, line: &'a [u8], start_of_match: usize) -> Self {
        let latest = line.len().saturating_sub(MAX_TEXT);
        let start = start_of_match.saturating_sub(LEAD).min(latest);
        let end = line.len().min(start + MAX_TEXT);
        // A character has at most three bytes after its first.
        let begins_character = |&at: &usize| line.get(at).is_none_or(|byte| byte & 0xc0 != 0x80);
        let text = match latest {
            0 => line,
            _ => {
                let start = (start..start + 4).find(begins_character).unwrap_or(start);
                &line[start..(end - 3..=end).rfind(begins_character).unwrap_or(end)]
            }
        };
        Self {
            number,
            text,
            is_cut: latest > 0,
        }
    }
}
