//! How a file is described to callers.

use std::fs::Metadata;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jiff::Timestamp;
use rustix::fs::{AtFlags, CWD, FileType, Stat, readlinkat, statat};
use towline_shared::ApiError;
use towline_shared::api::Mode;
use towline_shared::api::files::{Item, ItemType};

use super::os_error::OnPath;

/// A description, and what it was made from.
pub(crate) struct Found {
    pub(crate) item: Item,
    pub(crate) stat: Stat,
}

impl Found {
    /// It blocks.
    pub(crate) fn at(path: &Path) -> Result<Self, ApiError> {
        describe(CWD, path, path).on_existing("describe", path)
    }
}

/// Describes `entry` of the open `directory`, whose full name is `path`. A link is described by
/// its target, and a dangling one as a file.
pub(super) fn describe(
    directory: impl AsFd,
    entry: &Path,
    path: &Path,
) -> rustix::io::Result<Found> {
    let kind = |stat: &Stat| FileType::from_raw_mode(stat.st_mode);
    let mut stat = statat(&directory, entry, AtFlags::SYMLINK_NOFOLLOW)?;
    let mut link_target = None;
    if kind(&stat).is_symlink() {
        let target = readlinkat(&directory, entry, Vec::new())?;
        link_target = Some(target.to_string_lossy().into_owned());
        stat = statat(&directory, entry, AtFlags::empty()).unwrap_or(stat);
    }
    let is_directory = kind(&stat).is_dir();
    let item = Item {
        name: path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned(),
        path: path.to_string_lossy().into_owned(),
        size: if is_directory { 0 } else { stat.st_size as u64 },
        is_directory,
        modified_time: timestamp(stat.st_mtime),
        r#type: if is_directory {
            ItemType::Directory
        } else {
            ItemType::File
        },
        mode: Mode::of(stat.st_mode),
        link_target,
    };
    Ok(Found { item, stat })
}

/// A strong validator, quoted: it changes with the inode, the size or the time in nanoseconds.
pub(super) fn etag(file: &Metadata) -> String {
    let (seconds, nanoseconds) = (file.mtime(), file.mtime_nsec());
    format!(
        "\"{:x}-{:x}-{seconds:x}.{nanoseconds:x}\"",
        file.ino(),
        file.len()
    )
}

/// A file's time can be any number. This keeps it within four-digit years.
pub(super) fn timestamp(seconds: i64) -> Timestamp {
    const YEAR_1: i64 = -62_135_596_800;
    Timestamp::from_second(seconds.max(YEAR_1)).unwrap_or(Timestamp::MAX)
}

/// A mode as `ls -l` shows it.
pub(crate) fn mode_letters(mode: u32) -> String {
    let mut letters = String::from(match FileType::from_raw_mode(mode) {
        FileType::Directory => 'd',
        FileType::Symlink => 'l',
        FileType::Fifo => 'p',
        FileType::Socket => 's',
        FileType::CharacterDevice => 'c',
        FileType::BlockDevice => 'b',
        _ => '-',
    });
    for (shift, special, letter) in [(6, 0o4000, 's'), (3, 0o2000, 's'), (0, 0o1000, 't')] {
        let has = |bit: u32| mode & (bit << shift) != 0;
        letters.push(if has(4) { 'r' } else { '-' });
        letters.push(if has(2) { 'w' } else { '-' });
        letters.push(match (mode & special != 0, has(1)) {
            (true, true) => letter,
            (true, false) => letter.to_ascii_uppercase(),
            (false, true) => 'x',
            (false, false) => '-',
        });
    }
    letters
}
