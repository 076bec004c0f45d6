//! The folder that attachments are saved in. Everything here blocks.

use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use towline_shared::api::agent::Attachment;
use towline_shared::atomic::IGNORE_FILE;
use towline_shared::image;

use super::limits::Kind;
use super::name::SafeName;
use crate::files::{Staged, own_folder, sync_directory};

/// What `infer` needs of a file's start to know its type.
pub(super) const SNIFF_SIZE: usize = 8192;

/// Far longer than any real type. Every reader of a session holds it.
const MAX_TYPE: usize = 1024;

/// An attachment that has no name on disk yet.
pub(super) struct Pending {
    pub(super) kind: Kind,
    pub(super) name: SafeName,
    /// What the caller says that it is.
    pub(super) mime_type: Option<String>,
    pub(super) file: Staged,
}

/// Saves all of `pending`, which is synced, in `directory`, overwriting nothing, or leaves none of them there.
/// Also gives the paths of the images among them.
pub(super) fn save_all(
    directory: &Path,
    pending: Vec<Pending>,
) -> io::Result<(Vec<Attachment>, Vec<PathBuf>)> {
    own_folder::create(directory)?;
    let (mut saved, mut images) = (Vec::new(), Vec::new());
    let save = |attachment| {
        save(directory, attachment).map(|(file, is_image)| {
            images.extend(is_image.then(|| file.path.clone()));
            saved.push(file);
        })
    };
    let result = pending.into_iter().try_for_each(save);
    if let Err(error) = result.and_then(|()| sync_directory(directory)) {
        remove_all(&saved);
        return Err(error);
    }
    Ok((saved, images))
}

pub(in crate::agent) fn remove_all(saved: &[Attachment]) {
    for attachment in saved {
        let _ = std::fs::remove_file(&attachment.path);
    }
}

/// Removes the files that were last written over `ttl` ago, but none that is `in_use`.
pub(super) fn remove_old(directory: &Path, ttl: Duration, in_use: &[PathBuf]) -> io::Result<()> {
    let entries = std::fs::read_dir(directory)?.flatten();
    for entry in entries.filter(|entry| entry.file_name() != IGNORE_FILE) {
        let file = entry.metadata().ok().filter(|metadata| metadata.is_file());
        let age = file.and_then(|file| file.modified().ok()?.elapsed().ok());
        if age.is_some_and(|age| age > ttl) && !in_use.contains(&entry.path()) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
    Ok(())
}

/// The saved file, and whether it is an image.
fn save(directory: &Path, mut pending: Pending) -> io::Result<(Attachment, bool)> {
    let size = pending.file.file().metadata()?.len();
    let mut start = [0; SNIFF_SIZE];
    let count = pending.file.file().read_at(&mut start, 0)?;
    let (mime_type, looks_like_image) = mime_type(&start[..count], pending.mime_type);
    let is_image = looks_like_image || pending.kind == Kind::Image;
    loop {
        let is_taken = |n| {
            directory
                .join(pending.name.numbered(n))
                .symlink_metadata()
                .is_ok()
        };
        let name = pending.name.numbered(free_number(is_taken));
        let path = directory.join(&name);
        match pending.file.claim(&path) {
            // Another input took the name first.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            claimed => {
                let file = Attachment {
                    name,
                    path,
                    size,
                    mime_type,
                };
                return claimed.map(|()| (file, is_image));
            }
        }
    }
}

/// What a file with this start seems to be.
pub(super) fn sniff(start: &[u8]) -> Option<infer::Type> {
    infer::get(start).filter(|kind| match kind.mime_type() {
        // The library looks at so little of these two that it takes plain text for them.
        "image/gif" | "image/webp" => image::media_type(start).is_some(),
        _ => true,
    })
}

/// The type, and whether it is an image's. The bytes decide that; for anything else the caller
/// knows best.
fn mime_type(start: &[u8], given: Option<String>) -> (String, bool) {
    const UNKNOWN: &str = "application/octet-stream";
    let found = sniff(start).map(|kind| kind.mime_type());
    let given = given
        .as_deref()
        .filter(|given| !matches!(*given, "" | UNKNOWN));
    let given = given.map(|given| &given[..given.floor_char_boundary(MAX_TYPE)]);
    let image = image::media_type(start);
    (
        image.or(given).or(found).unwrap_or(UNKNOWN).to_owned(),
        image.is_some(),
    )
}

/// A free number that is 1 or follows a taken one. It doubles and then bisects, so the thousandth
/// `screenshot.png` costs twenty looks and not a thousand.
fn free_number(is_taken: impl Fn(u32) -> bool) -> u32 {
    let (mut taken, mut free) = (0, 1);
    while free < u32::MAX && is_taken(free) {
        (taken, free) = (free, free.saturating_mul(2));
    }
    while free - taken > 1 {
        match taken.midpoint(free) {
            middle if is_taken(middle) => taken = middle,
            middle => free = middle,
        }
    }
    free
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_follow_one_another() {
        for count in 0..300 {
            assert_eq!(free_number(|n| n <= count), count + 1);
        }
    }
}
