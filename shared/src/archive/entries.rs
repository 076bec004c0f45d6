//! Opening what a walk finds in a directory that may be in use.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::selection::{Found, Selection};

pub(super) enum Content {
    Directory,
    Link(PathBuf),
    File(File),
}

/// The first path that a packer could not open, as far as a search of `budget` gets.
pub fn find_unreadable(mut selection: Selection, budget: Duration) -> Option<(PathBuf, io::Error)> {
    let deadline = Instant::now() + budget;
    std::iter::from_fn(|| selection.next())
        .take_while(|_| Instant::now() < deadline)
        .filter_map(|(path, entry)| Some((path, entry.and_then(|it| open(&it)).err()?)))
        .find(|(_, cause)| !has_vanished(cause))
}

/// `None` for a device, a FIFO or a socket.
pub(super) fn open(entry: &Found) -> io::Result<Option<(Metadata, Content)>> {
    let (path, kind) = (&entry.path, entry.kind);
    let (metadata, content) = if entry.is_root {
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
pub(super) fn has_vanished(cause: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(cause),
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::STALE)
    )
}
