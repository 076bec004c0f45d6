//! Copying between two open files, so that the bytes need not travel to the client and back.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;

/// Copies `length` bytes, or all that the source has if `length` is 0. Returns false if the source
/// ended before `length`.
pub(super) fn copy(
    (mut source, from): (&File, u64),
    length: u64,
    (mut target, to): (&File, u64),
) -> io::Result<bool> {
    let (read, written) = (source.metadata()?, target.metadata()?);
    // Either copy could go on for ever, and nothing stops it when the client leaves.
    if (read.dev(), read.ino()) == (written.dev(), written.ino()) {
        return Err(io::Error::other("a file cannot be copied onto itself"));
    }
    if !read.is_file() {
        return Err(io::Error::other("only a regular file can be copied"));
    }
    // Reads and writes name their own offsets, so these positions affect nothing else.
    source.seek(SeekFrom::Start(from))?;
    target.seek(SeekFrom::Start(to))?;
    let limit = if length == 0 { u64::MAX } else { length };
    Ok(io::copy(&mut source.take(limit), &mut target)? >= length)
}
