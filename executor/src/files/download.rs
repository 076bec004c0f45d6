//! Reading a file, or a range of it.

use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use jiff::Timestamp;
use rustix::fs::OFlags;
use rustix::io::Errno;
use towline_shared::ApiError;

use super::item::{etag, timestamp};
use super::os_error::{OnPath, special_file};
use super::path::AbsolutePath;
use super::reader::{Reader, Unread};
use super::{cached, open};

/// The file as it was when it was opened.
pub(crate) struct Version {
    pub(crate) size: u64,
    pub(crate) etag: String,
    pub(crate) modified: Timestamp,
}

pub(crate) enum Download<T> {
    /// What the caller's `select` returned, and the range that it chose if it chose one.
    Selected(T, Option<Reader>),
    /// All of a file whose size is known only by reading it, as in `/proc`. It has no version.
    Unsized(Reader),
}

/// Opens the file and lets `select` choose the bytes to read, so that opening and the first read
/// share at most one trip to the disk's threads. `select` may be called twice, and must not block.
pub(crate) async fn download<T: Send + 'static>(
    path: AbsolutePath,
    select: impl Fn(&Version) -> Result<(T, Option<Range<u64>>), ApiError> + Send + 'static,
) -> Result<Download<T>, ApiError> {
    let user = path.user();
    // The tunnel's thread has the executor's own rights.
    let found = (!user.is_switched()).then(|| cached::open(&path)).flatten();
    // A file with no blocks may not be of the size that it claims.
    let found = found.filter(|(_, metadata, _)| metadata.blocks() > 0);
    if let Some((file, metadata, medium)) = found {
        let (selected, range) = select(&Version::of(&metadata))?;
        if range.is_none() {
            return Ok(Download::Selected(selected, None));
        }
        if let Some(reader) = Unread::new(file, user.clone(), Some(medium), range).start_cached() {
            return Ok(Download::Selected(selected, Some(reader)));
        }
    }
    let from_disk = move || {
        let (file, metadata) = open_regular(&path)?;
        if !has_true_size(&file, &metadata).on("read", &path)? {
            let reader = Unread::new(file, path.user(), None, None).start();
            return reader.map(Download::Unsized).on("read", &path);
        }
        let (selected, range) = select(&Version::of(&metadata))?;
        let medium = cached::learn(&file);
        let reader = range.map(|range| Unread::new(file, path.user(), medium, Some(range)).start());
        Ok(Download::Selected(
            selected,
            reader.transpose().on("read", &path)?,
        ))
    };
    user.spawn_blocking(from_disk).await?
}

impl Version {
    fn of(metadata: &Metadata) -> Self {
        Self {
            size: metadata.len(),
            etag: etag(metadata),
            modified: timestamp(metadata.mtime()),
        }
    }
}

/// Opens a regular file. Anything else is refused unopened, since opening a FIFO or a device has
/// effects, and checked for again in case it was swapped in meanwhile.
fn open_regular(path: &Path) -> Result<(File, Metadata), ApiError> {
    let regular = |metadata: io::Result<Metadata>| match metadata.on_existing("read", path)? {
        found if found.is_file() => Ok(found),
        found if found.is_dir() => Err(Errno::ISDIR).on("read", path),
        _ => Err(special_file(path)),
    };
    regular(fs::metadata(path))?;
    let file = open::existing(path, OFlags::RDONLY).on_existing("read", path)?;
    let metadata = regular(file.metadata())?;
    Ok((file, metadata))
}

/// Files in `/proc` and `/sys` take up no blocks, and claim a size of nothing or of one page.
fn has_true_size(file: &File, metadata: &Metadata) -> io::Result<bool> {
    if metadata.blocks() > 0 {
        return Ok(true);
    }
    // From the last byte on, a true file has that one byte, or none if it is empty.
    let found = file.read_at(&mut [0; 2], metadata.len().saturating_sub(1))?;
    Ok(found as u64 == metadata.len().min(1))
}
