//! What an edit makes of one version of a file, or why it cannot. Everything here blocks.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use towline_shared::api::edit::Edit;
use towline_shared::text::BOM;
use towline_shared::{ApiError, Reason};

use super::matches::{Match, Matches, Source};
use crate::files::os_error::OnPath;

/// The matches whose lines an error names.
const MAX_NAMED: usize = 10;

pub(super) struct Replacement<'a> {
    source: Source<'a>,
    old: &'a str,
    /// With LF, and with CRLF.
    new: [Vec<u8>; 2],
    /// Whether the file's first line ends in CRLF.
    is_crlf: bool,
}

/// Matches, as far as they have been counted.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) count: u64,
    /// Of the file, once they are replaced.
    pub(super) size: u64,
    lines: Vec<u64>,
}

impl<'a> Replacement<'a> {
    pub(super) fn new(source: Source<'a>, edit: &'a Edit) -> io::Result<Self> {
        // A caller who read the file may have copied its BOM, which stays in any case.
        let (old, new) = match edit.old.strip_prefix(BOM).filter(|old| !old.is_empty()) {
            Some(old) => (old, edit.new.strip_prefix(BOM).unwrap_or(&edit.new)),
            None => (&*edit.old, &*edit.new),
        };
        let first_end = match new.contains('\n') && !old.ends_with('\r') {
            true => Matches::new(source, "\n").next()?,
            false => None,
        };
        let new = if first_end.is_some() {
            let with_lf = new.replace("\r\n", "\n");
            [&with_lf, &with_lf.replace('\n', "\r\n")].map(|new| source.encoding.encode(new))
        } else {
            [new; 2].map(|new| source.encoding.encode(new))
        };
        Ok(Self {
            source,
            old,
            new,
            is_crlf: first_end.is_some_and(|end| end.is_crlf == Some(true)),
        })
    }

    /// Refuses no match, and several unless `all` are wanted.
    pub(super) fn check(&self, path: &Path, all: bool) -> Result<Tally, ApiError> {
        let tally = self.tally(self.old, all).on("read", path)?;
        match tally.count {
            0 => {
                let advice = self.advice().on("read", path)?;
                let message = format!("old is not in {}. {advice}", path.display());
                Err(ApiError::new(Reason::NoMatch, message))
            }
            count @ 2.. if !all => {
                let message = format!(
                    "old is in {} {count} times, on {}. Add the lines around it to old and new until \
                     only one matches, or set all to replace every one",
                    path.display(),
                    tally.show_lines()
                );
                Err(ApiError::new(Reason::SeveralMatches, message))
            }
            _ => Ok(tally),
        }
    }

    pub(super) fn write(&self, out: &File) -> io::Result<()> {
        let (mut rest, mut out) = (BufReader::new(self.source.file), BufWriter::new(out));
        let (mut matches, mut copied) = (Matches::new(self.source, self.old), 0);
        rest.rewind()?;
        while let Some(found) = matches.next()? {
            copy(&mut rest, found.bytes.start - copied, &mut out)?;
            out.write_all(self.new_for(&found))?;
            rest.seek_relative((found.bytes.end - found.bytes.start) as i64)?;
            copied = found.bytes.end;
        }
        copy(&mut rest, self.source.size - copied, &mut out)?;
        out.flush()
    }

    fn new_for(&self, found: &Match) -> &[u8] {
        &self.new[usize::from(found.is_crlf.unwrap_or(self.is_crlf))]
    }

    fn tally(&self, text: &str, all: bool) -> io::Result<Tally> {
        let (mut matches, mut tally) = (Matches::new(self.source, text), Tally::default());
        tally.size = self.source.size;
        while let Some(found) = matches.next()? {
            tally.count += 1;
            tally.size += self.new_for(&found).len() as u64;
            tally.size = tally
                .size
                .saturating_sub(found.bytes.end - found.bytes.start);
            if tally.lines.len() <= MAX_NAMED && tally.lines.last() != Some(&found.line) {
                tally.lines.push(found.line);
            }
            // Two that overlap leave as much doubt as any two.
            if tally.count == 1 && !all {
                matches.allow_overlap();
            }
        }
        Ok(tally)
    }

    /// Most often the place is right, and the white space or a later line is not.
    fn advice(&self) -> io::Result<String> {
        let mut lines = self.old.lines().map(str::trim);
        let first = lines.find(|line| !line.is_empty() && *line != self.old);
        let near = first.map(|line| self.tally(line, true)).transpose()?;
        Ok(match near.filter(|near| near.count > 0) {
            Some(near) => format!(
                "The text of its first line is on {}. Read the file there, and copy the white space \
                 and the lines that follow exactly",
                near.show_lines()
            ),
            None => "Read the file again, and copy the text exactly".to_owned(),
        })
    }
}

impl Tally {
    fn show_lines(&self) -> String {
        let named = Vec::from_iter(self.lines.iter().take(MAX_NAMED).map(u64::to_string));
        match self.lines.len() {
            1 => format!("line {}", named[0]),
            ..=MAX_NAMED => format!("lines {}", named.join(", ")),
            _ => format!("lines {} and more", named.join(", ")),
        }
    }
}

/// Through `dyn`, since between two files `io::copy` makes system calls for each stretch, however short.
fn copy(from: &mut dyn Read, size: u64, to: &mut dyn Write) -> io::Result<()> {
    io::copy(&mut from.take(size), to).map(drop)
}
