//! Opening a path that a caller named, which may turn out to be a FIFO or a terminal.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

/// Without these, a FIFO would hold the thread for ever, a terminal could become the executor's
/// controlling one, and a child would inherit the descriptor.
pub(super) const ALWAYS: OFlags = OFlags::NONBLOCK
    .union(OFlags::NOCTTY)
    .union(OFlags::CLOEXEC);

pub(crate) fn existing(path: &Path, flags: OFlags) -> io::Result<File> {
    with_mode(path, flags, 0)
}

/// `mode` is for a file that `flags` create.
pub(crate) fn with_mode(path: &Path, flags: OFlags, mode: u32) -> io::Result<File> {
    Ok(rustix::fs::open(path, flags | ALWAYS, Mode::from_raw_mode(mode))?.into())
}
