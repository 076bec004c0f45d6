//! Writing over a file itself, for one whose name cannot be replaced or whose inode must stay.
//!
//! Everything here blocks.

use std::fs::{File, Metadata};
use std::io::{self, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::{AtFlags, CWD, FallocateFlags, OFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use towline_shared::api::Mode;

use super::open;

/// Whether a file is mounted at `path`. Before Linux 5.8, only the rename finds that out.
pub(crate) fn is_mount_point(path: &Path) -> bool {
    rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::empty())
        .is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// Opens the file and changes nothing. It does not wait for a FIFO that was swapped in.
pub(super) fn open(path: &Path) -> io::Result<File> {
    let file = open::existing(path, OFlags::WRONLY)?;
    match file.metadata()?.is_file() {
        true => Ok(file),
        false => Err(io::Error::other("it is no longer a regular file")),
    }
}

/// Gives the file at `path` all of `content`, and returns once that is on disk. What is likely to
/// fail comes before the first byte is changed.
pub(super) fn overwrite(
    path: &Path,
    mut content: &File,
    mode: Option<Mode>,
) -> io::Result<Metadata> {
    let (mut file, size) = (open(path)?, content.metadata()?.len());
    let old = file.metadata()?;
    // Not every file system can reserve room, so only the lack of it counts.
    if let Err(full @ (Errno::NOSPC | Errno::DQUOT)) =
        rustix::fs::fallocate(&file, FallocateFlags::KEEP_SIZE, 0, size)
    {
        // Gives back whatever was reserved past the end.
        let _ = file.set_len(old.len());
        return Err(full.into());
    }
    // New content is never more open than was asked, and does not inherit the special bits.
    let old_mode = Mode::of(old.mode());
    match mode {
        Some(mode) => file.set_permissions(mode.plain().into())?,
        // If another user owns it, the write itself clears set-user-ID.
        None if old_mode != old_mode.plain() => drop(file.set_permissions(old_mode.plain().into())),
        None => {}
    }
    content.rewind()?;
    io::copy(&mut content, &mut file)?;
    file.set_len(size)?;
    if let Some(mode) = mode {
        file.set_permissions(mode.into())?;
    }
    // The kernel's own times are coarse, so two ETags could be alike.
    let _ = file.set_modified(SystemTime::now());
    file.sync_all()?;
    file.metadata()
}
