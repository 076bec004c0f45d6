//! Writing a tar of a directory that may be in use.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::mem::{replace, take};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tar::{Builder, Header, HeaderMode};

use super::entries::{Content, has_vanished, open};
use super::pax;
use super::report::{self, Report};
use super::selection::{Found, Selection};

const BLOCK: u64 = 512;

/// The size of a chunk where memory is not short.
pub const CHUNK_SIZE: usize = 256 * 1024;

/// By how much a header and padding may take a chunk over its size. Long names and the report take more.
const SLACK: usize = 4 * BLOCK as usize;

/// What is read of a file that is packed again, before its earlier entry is filled up.
const TRIAL_SIZE: usize = 8 * 1024;

/// How often a larger file is packed if it shrinks each time. The last entry of a name wins.
const MAX_TRIES: usize = 3;

/// Who learns of the files that changed or could not be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReportTo {
    /// The archive is a whole tar of all that could be read.
    Caller,
    /// The report is also in the archive. If anything is missing, no tar program takes it for whole.
    Reader,
}

/// Writes all that a [`Packer`] gives. After an error the output has no end marker.
pub fn pack(selection: Selection, mut out: impl Write, report_to: ReportTo) -> io::Result<Report> {
    let mut packer = Packer::new(selection, report_to);
    while !packer.is_done() {
        out.write_all(&packer.next_chunk(CHUNK_SIZE)?)?;
    }
    out.flush()?;
    Ok(packer.report)
}

/// Gives the root as `./` and what is in it by relative names. Devices, FIFOs and sockets are left
/// out. So is whatever vanishes or cannot be read, which the report names. It keeps no buffer
/// between chunks.
pub struct Packer {
    selection: Selection,
    report_to: ReportTo,
    report: Report,
    /// A file from this second on could change again within the second of its time, and then seem
    /// unchanged. So its time keeps its fraction, for which a tar needs two more blocks.
    recent_from: i64,
    /// It writes to the chunk that is being filled.
    tar: Builder<Vec<u8>>,
    /// The zeros that fill up an entry, and the bytes after them. Both come before `next`.
    filler: Option<(u64, Vec<u8>)>,
    next: Next,
}

enum Next {
    Entry,
    Start(Source),
    Rest(Source),
    Nothing,
}

/// A file that is being packed, up to the size in its `metadata`.
struct Source {
    entry: Found,
    file: File,
    metadata: Metadata,
    tries: usize,
    /// What its entry still lacks, apart from the padding.
    left: u64,
    padding: u64,
}

/// What ends the walk early.
enum Stop {
    Write(io::Error),
    Read {
        path: PathBuf,
        cause: io::Error,
        /// The bytes that the entry under way still lacks.
        owed: u64,
    },
}

impl From<io::Error> for Stop {
    fn from(cause: io::Error) -> Self {
        Self::Write(cause)
    }
}

impl Packer {
    pub fn new(selection: Selection, report_to: ReportTo) -> Self {
        Self {
            selection,
            report_to,
            report: Report::default(),
            recent_from: jiff::Timestamp::now().as_second() - 1,
            tar: Builder::new(Vec::new()),
            filler: None,
            next: Next::Entry,
        }
    }

    pub fn is_done(&self) -> bool {
        self.filler.is_none() && matches!(self.next, Next::Nothing)
    }

    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Up to about `size` bytes. A file no larger than that is read whole, so its header has its
    /// true size.
    pub fn next_chunk(&mut self, size: usize) -> io::Result<Vec<u8>> {
        self.tar.get_mut().reserve_exact(size + SLACK);
        while !self.is_done() {
            let room = size.saturating_sub(self.position());
            let needed = match (&self.filler, &self.next) {
                (None, Next::Start(source)) => source.left.min(size as u64) as usize,
                _ => 1,
            };
            if room < needed {
                break;
            }
            match self.step(room) {
                Ok(()) => {}
                Err(Stop::Write(cause)) => return Err(cause),
                Err(Stop::Read { path, cause, owed }) => self.end_early(&path, &cause, owed)?,
            }
        }
        Ok(take(self.tar.get_mut()))
    }

    fn position(&self) -> usize {
        self.tar.get_ref().len()
    }

    fn step(&mut self, room: usize) -> Result<(), Stop> {
        if let Some((zeros, after)) = self.filler.take() {
            let count = zeros.min(room as u64);
            self.write_zeros(count);
            match zeros - count {
                0 => self.tar.get_mut().extend(after),
                zeros => self.filler = Some((zeros, after)),
            }
            return Ok(());
        }
        self.next = match replace(&mut self.next, Next::Nothing) {
            Next::Entry => match self.selection.next() {
                Some((_, Ok(entry))) => self.add(entry)?,
                Some((path, Err(cause))) => self.leave_out(&path, cause)?,
                None => self.end(false).map(|()| Next::Nothing)?,
            },
            Next::Start(mut source) => match self.start(&mut source, room) {
                Ok(()) => Next::Rest(source),
                Err(cause) => self.leave_out(&source.entry.path, cause)?,
            },
            Next::Rest(source) if source.left == 0 => self.close(&source),
            Next::Rest(source) => self.go_on(source, room)?,
            Next::Nothing => Next::Nothing,
        };
        Ok(())
    }

    fn end(&mut self, is_damaged: bool) -> io::Result<()> {
        if self.report_to == ReportTo::Caller {
            return self.tar.finish();
        }
        if let Some(failure) = self.report.failure() {
            self.report.append_to(&mut self.tar, is_damaged)?;
            return report::break_off(&mut self.tar, &failure);
        }
        if !self.report.warnings().is_empty() {
            // Python's `tarfile` needs an entry after a pax header, so the root is repeated.
            let mut root = header_of(&fs::metadata(self.selection.root())?);
            self.report.append_to(&mut self.tar, false)?;
            self.tar.append_data(&mut root, "./", io::empty())?;
        }
        self.tar.finish()
    }

    fn end_early(&mut self, path: &Path, cause: &io::Error, owed: u64) -> io::Result<()> {
        if self.report_to == ReportTo::Caller {
            let message = format!("cannot read {}: {cause}", path.display());
            return Err(io::Error::new(cause.kind(), message));
        }
        self.report.note_unreadable(path, cause);
        let position = self.position();
        self.end(owed > 0)?;
        self.insert_zeros(position, owed);
        Ok(())
    }

    fn add(&mut self, entry: Found) -> Result<Next, Stop> {
        let name = self.selection.name_of(&entry.path);
        match open(&entry) {
            Ok(Some((metadata, Content::File(file)))) => {
                return Ok(Next::Start(Source::new(entry, file, metadata, 1)));
            }
            Ok(Some((metadata, Content::Directory))) => self.append_directory(name, &metadata)?,
            Ok(Some((metadata, Content::Link(to)))) => self.append_link(name, &metadata, &to)?,
            Ok(None) => {}
            Err(cause) => return self.leave_out(&entry.path, cause),
        }
        Ok(Next::Entry)
    }

    fn leave_out(&mut self, path: &Path, cause: io::Error) -> Result<Next, Stop> {
        if path == self.selection.root() {
            let (path, owed) = (path.to_owned(), 0);
            return Err(Stop::Read { path, cause, owed });
        }
        match has_vanished(&cause) {
            true => self.report.note_change(path, "vanished before it was read"),
            false => self.report.note_unreadable(path, &cause),
        }
        Ok(Next::Entry)
    }

    fn append_directory(&mut self, name: &Path, metadata: &Metadata) -> io::Result<()> {
        let name = match name.as_os_str().is_empty() {
            true => "./".into(),
            false => name.join(""),
        };
        self.tar
            .append_data(&mut header_of(metadata), name, io::empty())
    }

    fn append_link(&mut self, name: &Path, metadata: &Metadata, target: &Path) -> io::Result<()> {
        let mut header = header_of(metadata);
        match header.set_link_name_literal(target.as_os_str().as_encoded_bytes()) {
            Ok(()) => self.tar.append_data(&mut header, name, io::empty()),
            Err(_) => self.tar.append_link(&mut header, name, target),
        }
    }

    /// Writes the header and up to `room` bytes of the file, or after an error nothing.
    fn start(&mut self, source: &mut Source, room: usize) -> io::Result<()> {
        let (position, wanted) = (self.position(), source.left.min(room as u64));
        let read = self
            .append_header(source, source.left)
            .and_then(|()| source.read(self.tar.get_mut(), room));
        let count = read.inspect_err(|_| self.tar.get_mut().truncate(position))?;
        if count < wanted {
            let content_start = self.position() - count as usize;
            let content = self.tar.get_mut().split_off(content_start);
            self.tar.get_mut().truncate(position);
            self.append_header(source, count)?;
            self.tar.get_mut().extend(content);
            source.left = 0;
        }
        Ok(())
    }

    fn append_header(&mut self, source: &mut Source, size: u64) -> io::Result<()> {
        let (mut header, name) = (
            header_of(&source.metadata),
            self.selection.name_of(&source.entry.path),
        );
        if source.metadata.mtime() >= self.recent_from {
            pax::append_time(&mut self.tar, &source.metadata)?;
        }
        header.set_size(size);
        source.padding = size.next_multiple_of(BLOCK) - size;
        self.tar.append_data(&mut header, name, io::empty())
    }

    fn go_on(&mut self, mut source: Source, room: usize) -> Result<Next, Stop> {
        match source.read(self.tar.get_mut(), room) {
            Ok(0) => self.start_again(source),
            Ok(_) => Ok(Next::Rest(source)),
            Err(cause) => Err(source.stop(cause)),
        }
    }

    /// An entry that fell short is filled up only once another can follow, or it would be stored.
    fn start_again(&mut self, short: Source) -> Result<Next, Stop> {
        let (entry, position) = (&short.entry, self.position());
        self.report
            .note_change(&entry.path, "shrank while it was read");
        if short.tries < MAX_TRIES
            && let Ok(Some((metadata, Content::File(file)))) = open(entry)
        {
            let mut source = Source::new(entry.clone(), file, metadata, short.tries + 1);
            if self.start(&mut source, TRIAL_SIZE).is_ok() {
                self.insert_zeros(position, short.left + short.padding);
                return Ok(Next::Rest(source));
            }
        }
        Err(short.stop(io::Error::other("it shrank, and could not be read whole")))
    }

    fn close(&mut self, source: &Source) -> Next {
        self.write_zeros(source.padding);
        let version = |it: &Metadata| (it.len(), it.mtime(), it.mtime_nsec());
        let has_changed = |now| version(&now) != version(&source.metadata);
        if source.file.metadata().is_ok_and(has_changed) {
            let path = &source.entry.path;
            self.report.note_change(path, "changed while it was read");
        }
        Next::Entry
    }

    fn write_zeros(&mut self, count: u64) {
        let end = self.position() + count as usize;
        self.tar.get_mut().resize(end, 0);
    }

    /// There may be more of them than a chunk holds.
    fn insert_zeros(&mut self, position: usize, count: u64) {
        self.filler = Some((count, self.tar.get_mut().split_off(position)));
    }
}

impl Source {
    fn new(entry: Found, file: File, metadata: Metadata, tries: usize) -> Self {
        Self {
            left: metadata.len(),
            padding: 0,
            entry,
            file,
            metadata,
            tries,
        }
    }

    /// Adds up to `room` bytes to `chunk`, or after an error none.
    fn read(&mut self, chunk: &mut Vec<u8>, room: usize) -> io::Result<u64> {
        let (start, mut end) = (chunk.len(), chunk.len());
        chunk.resize(start + self.left.min(room as u64) as usize, 0);
        while end < chunk.len() {
            match self.file.read(&mut chunk[end..]) {
                Ok(0) => chunk.truncate(end),
                Ok(more) => end += more,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => {
                    chunk.truncate(start);
                    return Err(cause);
                }
            }
        }
        let count = (end - start) as u64;
        self.left -= count;
        Ok(count)
    }

    fn stop(self, cause: io::Error) -> Stop {
        let (path, owed) = (self.entry.path, self.left + self.padding);
        Stop::Read { path, cause, owed }
    }
}

fn header_of(metadata: &Metadata) -> Header {
    let mut header = Header::new_gnu();
    header.set_metadata_in_mode(metadata, HeaderMode::Complete);
    header.set_mode(metadata.mode() & 0o7777);
    header
}

#[cfg(test)]
mod tests;
