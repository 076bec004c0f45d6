//! Where a text is in a file, with LF and CRLF taken as the same. Everything here blocks.
//!
//! The text is looked for in a window of the file from which the CR of each CRLF has been dropped.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use memchr::memmem::Finder;
use tokio_util::sync::CancellationToken;
use towline_shared::text::Encoding;

/// The least that is read at once.
const CHUNK_SIZE: usize = 64 * 1024;

/// One version of a file.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub(super) file: &'a File,
    pub(super) size: u64,
    /// An edit's texts are spelt likewise, so that no other byte changes.
    pub(super) encoding: Encoding,
    pub(super) abandoned: &'a CancellationToken,
}

pub(super) struct Match {
    pub(super) bytes: Range<u64>,
    /// Where it begins, from 1.
    pub(super) line: u64,
    /// Whether the first line end in it is CRLF, if it has one.
    pub(super) is_crlf: Option<bool>,
}

pub(super) struct Matches<'a> {
    source: Source<'a>,
    text: Needle,
    lf: Needle,
    /// `None` where CRs are kept.
    crlf: Option<Needle>,
    /// Where the text's first line end is.
    first_end: Option<usize>,
    window: Vec<u8>,
    /// How much of the file has been read.
    read: u64,
    /// The place in the window from which to search, with its line and its offset in the file.
    at: usize,
    line: u64,
    offset: u64,
    /// The window's line feeds, from `at` on, that have lost a CR.
    dropped: VecDeque<u32>,
    /// How far to go on before the next search.
    step: usize,
}

/// Bytes that count only where a character can begin.
struct Needle {
    finder: Finder<'static>,
    unit: usize,
}

impl<'a> Matches<'a> {
    /// `text` is not empty. If it ends in a CR, which may be half of a line end, it must match byte for byte.
    pub(super) fn new(source: Source<'a>, text: &str) -> Self {
        let needle = |text: &str| Needle {
            finder: Finder::new(&source.encoding.encode(text)).into_owned(),
            unit: source.encoding.unit(),
        };
        let crlf = (!text.ends_with('\r')).then(|| needle("\r\n"));
        let (lf, text) = match crlf {
            Some(_) => (needle("\n"), needle(&text.replace("\r\n", "\n"))),
            None => (needle("\n"), needle(text)),
        };
        Self {
            source,
            first_end: lf.find(text.finder.needle(), 0),
            text,
            lf,
            crlf,
            window: Vec::new(),
            read: 0,
            at: 0,
            line: 1,
            offset: 0,
            dropped: VecDeque::new(),
            step: 0,
        }
    }

    /// The next that does not overlap the last.
    pub(super) fn next(&mut self) -> io::Result<Option<Match>> {
        let (length, unit) = (self.text.finder.needle().len(), self.text.unit);
        self.advance(self.at + self.step);
        let start = loop {
            if let Some(start) = self.text.find(&self.window, self.at) {
                break start;
            }
            let searched = (self.window.len() + unit).saturating_sub(length);
            self.advance(self.at.max(searched - searched % unit));
            if !self.read_more(CHUNK_SIZE.max(length))? {
                self.step = 0;
                return Ok(None);
            }
        };
        self.advance(start);
        self.step = length;
        let dropped_before = |end| self.dropped.partition_point(|&at| (at as usize) < end);
        let size = length + unit * dropped_before(start + length);
        Ok(Some(Match {
            bytes: self.offset..self.offset + size as u64,
            line: self.line,
            is_crlf: (self.first_end).map(|end| dropped_before(start + end + unit) > 0),
        }))
    }

    /// Lets the next one overlap the last.
    pub(super) fn allow_overlap(&mut self) {
        self.step = self.step.min(self.text.unit);
    }

    fn advance(&mut self, to: usize) {
        let (unit, mut from) = (self.text.unit, self.at);
        while let Some(end) = self.lf.find(&self.window[..to], from) {
            (self.line, from) = (self.line + 1, end + unit);
        }
        let dropped = self.dropped.partition_point(|&at| (at as usize) < to);
        self.dropped.drain(..dropped);
        self.offset += (to - self.at + unit * dropped) as u64;
        self.at = to;
    }

    /// Returns false at the file's end.
    fn read_more(&mut self, size: usize) -> io::Result<bool> {
        let (source, unit) = (self.source, self.text.unit);
        if source.abandoned.is_cancelled() {
            return Err(io::Error::other("the caller has left"));
        }
        self.window.drain(..self.at);
        self.dropped.iter_mut().for_each(|at| *at -= self.at as u32);
        self.at = 0;

        let mut chunk = vec![0; (source.size - self.read).min(size as u64) as usize];
        source.file.read_exact_at(&mut chunk, self.read)?;
        // Its line feed may be in the next chunk.
        if self.read + (chunk.len() as u64) < source.size
            && chunk.ends_with(&source.encoding.encode("\r"))
        {
            chunk.truncate(chunk.len() - unit);
        }
        self.read += chunk.len() as u64;
        let mut from = 0;
        while let Some(cr) = self.crlf.as_ref().and_then(|crlf| crlf.find(&chunk, from)) {
            self.window.extend_from_slice(&chunk[from..cr]);
            self.dropped.push_back(self.window.len() as u32);
            from = cr + unit;
        }
        self.window.extend_from_slice(&chunk[from..]);
        Ok(!chunk.is_empty())
    }
}

impl Needle {
    fn find(&self, bytes: &[u8], mut from: usize) -> Option<usize> {
        loop {
            let start = from + self.finder.find(&bytes[from..])?;
            if start.is_multiple_of(self.unit) {
                return Some(start);
            }
            from = start + 1;
        }
    }
}
