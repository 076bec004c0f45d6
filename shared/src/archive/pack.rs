//! Writing a tar of a directory that may be in use.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use tar::{Builder, Header, HeaderMode};
use walkdir::{DirEntry, WalkDir};

use super::report::{self, Report};

const BLOCK: u64 = 512;

/// A file up to this size is read before its header is written, so the header has its true size.
pub const READ_SIZE: usize = 256 * 1024;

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

/// Writes `root` as `./` and what is in it by relative names. Devices, FIFOs and sockets are left
/// out. So is whatever vanishes or cannot be read, which the report names. After an error the output
/// has no end marker.
pub fn pack(root: &Path, out: impl Write, report_to: ReportTo) -> io::Result<Report> {
    pack_within(READ_SIZE, root, out, report_to)
}

/// The same with a buffer of `read_size` in place of [`READ_SIZE`].
pub fn pack_within(
    read_size: usize,
    root: &Path,
    out: impl Write,
    report_to: ReportTo,
) -> io::Result<Report> {
    let mut packer = Packer {
        tar: Builder::new(Breakable(Some(out))),
        root,
        report: Report::default(),
        buffer: vec![0; read_size],
    };
    let walked = packer.walk();
    let ended = packer.end(walked, report_to);
    // The builder would otherwise write the end marker when it is dropped.
    let out = packer.tar.get_mut().0.take();
    ended.and(out.map_or(Ok(()), |mut out| out.flush()))?;
    Ok(packer.report)
}

/// The first path that [`pack`] could not open, as far as a search of `budget` gets.
pub fn find_unreadable(root: &Path, budget: Duration) -> Option<(PathBuf, io::Error)> {
    let deadline = Instant::now() + budget;
    entries(root)
        .take_while(|_| Instant::now() < deadline)
        .filter_map(|(path, entry)| Some((path, entry.and_then(|it| open(&it)).err()?)))
        .find(|(_, cause)| !has_vanished(cause))
}

struct Packer<'a, W: Write> {
    tar: Builder<Breakable<W>>,
    root: &'a Path,
    report: Report,
    buffer: Vec<u8>,
}

enum Content {
    Directory,
    Link(PathBuf),
    File(File),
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

impl<W: Write> Packer<'_, W> {
    fn walk(&mut self) -> Result<(), Stop> {
        for (path, entry) in entries(self.root) {
            match entry {
                Ok(entry) => self.add(&entry)?,
                Err(cause) => self.leave_out(&path, cause)?,
            }
        }
        Ok(())
    }

    fn end(&mut self, walked: Result<(), Stop>, report_to: ReportTo) -> io::Result<()> {
        let mut is_damaged = false;
        match (walked, report_to) {
            (Ok(()), ReportTo::Caller) => return self.tar.finish(),
            (Ok(()), ReportTo::Reader) => {}
            (Err(Stop::Write(cause)), _) => return Err(cause),
            (Err(Stop::Read { path, cause, .. }), ReportTo::Caller) => {
                let message = format!("cannot read {}: {cause}", path.display());
                return Err(io::Error::new(cause.kind(), message));
            }
            (Err(Stop::Read { path, cause, owed }), ReportTo::Reader) => {
                self.report.note_unreadable(&path, &cause);
                self.write_zeros(owed)?;
                is_damaged = owed > 0;
            }
        }
        if let Some(failure) = self.report.failure() {
            self.report.append_to(&mut self.tar, is_damaged)?;
            return report::break_off(&mut self.tar, &failure);
        }
        if !self.report.warnings().is_empty() {
            // Python's `tarfile` needs an entry after a pax header, so the root is repeated.
            let mut root = header_of(&fs::metadata(self.root)?);
            self.report.append_to(&mut self.tar, false)?;
            self.tar.append_data(&mut root, "./", io::empty())?;
        }
        self.tar.finish()
    }

    fn add(&mut self, entry: &DirEntry) -> Result<(), Stop> {
        let path = entry.path();
        let name = path.strip_prefix(self.root).unwrap_or(path);
        // An entry that fell short is filled up only once another can follow, or it would be stored.
        let mut owed = 0;
        for _ in 0..MAX_TRIES {
            let (metadata, content) = match open(entry) {
                Ok(Some(opened @ (_, Content::File(_)))) => opened,
                _ if owed > 0 => break,
                Ok(Some(opened)) => opened,
                Ok(None) => return Ok(()),
                Err(cause) => return self.leave_out(path, cause),
            };
            let file = match content {
                Content::File(file) => file,
                Content::Directory => return Ok(self.append_directory(name, &metadata)?),
                Content::Link(target) => return Ok(self.append_link(name, &metadata, &target)?),
            };
            let count = match self.read(&file, metadata.len()) {
                Ok(count) => count,
                Err(_) if owed > 0 => break,
                Err(cause) => return self.leave_out(path, cause),
            };
            self.write_zeros(owed)?;
            owed = self.append_file(path, name, &metadata, &file, count)?;
            if owed == 0 {
                return Ok(());
            }
            self.report.note_change(path, "shrank while it was read");
        }
        let cause = io::Error::other("it shrank, and could not be read whole");
        let path = path.to_owned();
        Err(Stop::Read { path, cause, owed })
    }

    fn leave_out(&mut self, path: &Path, cause: io::Error) -> Result<(), Stop> {
        if path == self.root {
            let (path, owed) = (path.to_owned(), 0);
            return Err(Stop::Read { path, cause, owed });
        }
        match has_vanished(&cause) {
            true => self.report.note_change(path, "vanished before it was read"),
            false => self.report.note_unreadable(path, &cause),
        }
        Ok(())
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

    /// Takes no more than the size in `metadata`, of which the buffer has the first `count` bytes.
    /// Returns the bytes that the entry lacks, if the file ended before its header's size.
    fn append_file(
        &mut self,
        path: &Path,
        name: &Path,
        metadata: &Metadata,
        file: &File,
        mut count: u64,
    ) -> Result<u64, Stop> {
        let size = if count < self.buffer.len() as u64 {
            count
        } else {
            metadata.len()
        };
        let mut header = header_of(metadata);
        header.set_size(size);
        self.tar.append_data(&mut header, name, io::empty())?;
        let (mut left, padding) = (size, size.next_multiple_of(BLOCK) - size);
        while count > 0 {
            self.tar
                .get_mut()
                .write_all(&self.buffer[..count as usize])?;
            left -= count;
            count = self.read(file, left).map_err(|cause| Stop::Read {
                path: path.to_owned(),
                cause,
                owed: left + padding,
            })?;
        }
        if left > 0 {
            return Ok(left + padding);
        }
        self.write_zeros(padding)?;
        let version = |it: &Metadata| (it.len(), it.mtime(), it.mtime_nsec());
        let has_changed = |now| version(&now) != version(metadata);
        if file.metadata().is_ok_and(has_changed) {
            self.report.note_change(path, "changed while it was read");
        }
        Ok(0)
    }

    /// Fills the buffer with the next piece, of no more than `left` bytes.
    fn read(&mut self, mut file: &File, left: u64) -> io::Result<u64> {
        let (mut count, wanted) = (0, left.min(self.buffer.len() as u64) as usize);
        while count < wanted {
            match file.read(&mut self.buffer[count..wanted]) {
                Ok(0) => break,
                Ok(more) => count += more,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(count as u64)
    }

    fn write_zeros(&mut self, count: u64) -> io::Result<()> {
        io::copy(&mut io::repeat(0).take(count), self.tar.get_mut()).map(drop)
    }
}

/// An error that names no path counts as the root's.
fn entries(root: &Path) -> impl Iterator<Item = (PathBuf, io::Result<DirEntry>)> {
    WalkDir::new(root).into_iter().map(|entry| match entry {
        Ok(entry) => (entry.path().to_owned(), Ok(entry)),
        Err(error) => (
            error.path().unwrap_or(root).to_owned(),
            Err(error.into_io_error().unwrap_or(Errno::LOOP.into())),
        ),
    })
}

/// `None` for a device, a FIFO or a socket.
fn open(entry: &DirEntry) -> io::Result<Option<(Metadata, Content)>> {
    let (path, kind) = (entry.path(), entry.file_type());
    let (metadata, content) = if entry.depth() == 0 {
        return Ok(Some((fs::metadata(path)?, Content::Directory)));
    } else if kind.is_dir() {
        (fs::symlink_metadata(path)?, Content::Directory)
    } else if kind.is_symlink() {
        (
            fs::symlink_metadata(path)?,
            Content::Link(fs::read_link(path)?),
        )
    } else if kind.is_file() {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        (file.metadata()?, Content::File(file))
    } else {
        return Ok(None);
    };
    let now = metadata.file_type();
    match (now.is_dir(), now.is_file()) == (kind.is_dir(), kind.is_file()) {
        true => Ok(Some((metadata, content))),
        false => Err(Errno::NOENT.into()),
    }
}

/// Whether what the directory listed is gone, or something of another kind has taken its name.
fn has_vanished(cause: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(cause),
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::STALE)
    )
}

fn header_of(metadata: &Metadata) -> Header {
    let mut header = Header::new_gnu();
    header.set_metadata_in_mode(metadata, HeaderMode::Complete);
    header.set_mode(metadata.mode() & 0o7777);
    header
}

struct Breakable<W>(Option<W>);

impl<W: Write> Write for Breakable<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.as_mut().ok_or(ErrorKind::BrokenPipe)?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.as_mut().ok_or(ErrorKind::BrokenPipe)?.flush()
    }
}
