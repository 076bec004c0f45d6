//! A tree's names, sizes and times, by which a copy leaves out what its target already has.
//!
//! Each record is `TYPE MODE SIZE TIME NAME` and a NUL, and a link's target and another NUL.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::entries::has_vanished;
use super::selection::{Found, Selection};
use crate::limits::MB;
use crate::units::show_size;

/// The most that is read of one, after gunzip. That is about two million files.
pub const MAX_MANIFEST: u64 = 128 * MB;

/// No system call takes a longer path.
const MAX_RECORD: u64 = 8 * 1024;

const ROOT: &str = ".";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    File,
    Directory,
    Link,
    /// Whoever packs it says why.
    Unreadable,
}

pub struct Record<'a> {
    /// All of it, as it was read.
    pub bytes: &'a [u8],
    pub(super) kind: Kind,
    pub(super) mode: u32,
    pub(super) size: u64,
    /// In milliseconds since 1970.
    pub(super) time: i64,
    /// It leads only downwards, and is empty for the root.
    pub(super) name: &'a Path,
    pub(super) link: &'a Path,
}

/// Reads a plain manifest that is not to be trusted.
pub struct Records<R> {
    input: R,
    record: Vec<u8>,
    total: u64,
}

/// Writes the manifest of a selection.
pub struct Lister {
    selection: Selection,
    is_done: bool,
}

impl<R: BufRead> Records<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            record: Vec::new(),
            total: 0,
        }
    }

    /// `None` at the end.
    pub fn read(&mut self) -> io::Result<Option<Record<'_>>> {
        self.record.clear();
        if self.input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        self.read_field()?;
        if self.record.starts_with(b"l") {
            self.read_field()?;
        }
        self.total += self.record.len() as u64;
        if self.total > MAX_MANIFEST {
            let limit = show_size(MAX_MANIFEST);
            let message = format!("the manifest is over the limit of {limit}");
            return Err(io::Error::new(ErrorKind::FileTooLarge, message));
        }
        let record = Record::parse(&self.record).ok_or_else(|| invalid(&self.record))?;
        Ok(Some(record))
    }

    fn read_field(&mut self) -> io::Result<()> {
        let mut input = (&mut self.input).take(MAX_RECORD);
        match input.read_until(0, &mut self.record)? {
            1.. if self.record.ends_with(&[0]) => Ok(()),
            _ => Err(invalid(&self.record)),
        }
    }
}

impl<'a> Record<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut parts = bytes.split(|&byte| byte == 0);
        let mut fields = parts.next()?.splitn(5, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let kind = match text()? {
            "f" => Kind::File,
            "d" => Kind::Directory,
            "l" => Kind::Link,
            "?" => Kind::Unreadable,
            _ => return None,
        };
        Some(Self {
            bytes,
            kind,
            mode: u32::from_str_radix(text()?, 8).ok()?,
            size: text()?.parse().ok()?,
            time: text()?.parse().ok()?,
            name: relative(fields.next()?)?,
            link: Path::new(OsStr::from_bytes(parts.next()?)),
        })
    }
}

impl Lister {
    pub fn new(selection: Selection) -> Self {
        let is_done = false;
        Self { selection, is_done }
    }

    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// Whole records, of about `size` bytes in all.
    pub fn next_chunk(&mut self, size: usize) -> io::Result<Vec<u8>> {
        let mut chunk = Vec::with_capacity(size);
        while chunk.len() < size - size / 16 {
            let Some((path, found)) = self.selection.next() else {
                self.is_done = true;
                break;
            };
            let name = self.selection.name_of(&path);
            match found.and_then(|found| describe(&mut chunk, &found, name)) {
                Err(cause) if !has_vanished(&cause) || name.as_os_str().is_empty() => {
                    chunk.extend(b"? 0 0 0 ");
                    end_with(&mut chunk, name);
                }
                _ => {}
            }
        }
        Ok(chunk)
    }
}

pub(super) fn milliseconds(metadata: &Metadata) -> i64 {
    let whole = metadata.mtime().saturating_mul(1000);
    whole.saturating_add(metadata.mtime_nsec() / 1_000_000)
}

/// Adds nothing after an error, or for what no archive holds.
fn describe(chunk: &mut Vec<u8>, found: &Found, name: &Path) -> io::Result<()> {
    let metadata = found.metadata()?;
    let mode = metadata.mode() & 0o777;
    if metadata.is_file() {
        let (size, time) = (metadata.len(), milliseconds(&metadata));
        write!(chunk, "f {mode:o} {size} {time} ")?;
        end_with(chunk, name);
    } else if metadata.is_dir() {
        write!(chunk, "d {mode:o} 0 0 ")?;
        end_with(chunk, name);
    } else if metadata.is_symlink() {
        let target = fs::read_link(&found.path)?;
        chunk.extend(b"l 777 0 0 ");
        end_with(chunk, name);
        end_with(chunk, &target);
    }
    Ok(())
}

fn end_with(chunk: &mut Vec<u8>, name: &Path) {
    chunk.extend(match name.as_os_str().as_bytes() {
        b"" => ROOT.as_bytes(),
        name => name,
    });
    chunk.push(0);
}

fn relative(name: &[u8]) -> Option<&Path> {
    if name == ROOT.as_bytes() {
        return Some(Path::new(""));
    }
    let mut parts = name.split(|&byte| byte == b'/');
    let leads_down = parts.all(|part| !matches!(part, b"" | b"." | b".."));
    leads_down.then(|| Path::new(OsStr::from_bytes(name)))
}

fn invalid(record: &[u8]) -> io::Error {
    let start = record[..record.len().min(200)].escape_ascii();
    let message = format!(
        "the manifest's record \"{start}\" is not TYPE MODE SIZE TIME NAME and a NUL, with a name inside the directory"
    );
    io::Error::new(ErrorKind::InvalidData, message)
}
