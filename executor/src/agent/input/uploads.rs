//! The folder that attachments are saved in. Everything here blocks.

use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::Attachment;
use super::name::SafeName;
use crate::files::{Staged, create_directories, sync_directory};

/// What `infer` needs of a file's start to know its type.
const SNIFF_SIZE: usize = 8192;

/// An attachment that has no name on disk yet.
pub(super) struct Pending {
    pub(super) name: SafeName,
    /// What the caller says that it is.
    pub(super) mime_type: Option<String>,
    pub(super) file: Staged,
}

/// Saves all of `pending` in `directory`, overwriting nothing, or leaves none of them there.
pub(super) fn save_all(directory: &Path, pending: Vec<Pending>) -> io::Result<Vec<Attachment>> {
    for attachment in &pending {
        attachment.file.file().sync_all()?;
    }
    create_directories(directory)?;
    let mut saved = Vec::new();
    let save = |attachment| save(directory, attachment).map(|one| saved.push(one));
    let result = pending.into_iter().try_for_each(save);
    if let Err(error) = result.and_then(|()| sync_directory(directory)) {
        for attachment in saved {
            let _ = std::fs::remove_file(attachment.path);
        }
        return Err(error);
    }
    Ok(saved)
}

fn save(directory: &Path, mut pending: Pending) -> io::Result<Attachment> {
    let size = pending.file.file().metadata()?.len();
    let mut start = [0; SNIFF_SIZE];
    let count = pending.file.file().read_at(&mut start, 0)?;
    let mime_type = mime_type(&start[..count], pending.mime_type);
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
                return claimed.map(|()| Attachment {
                    name,
                    path,
                    size,
                    mime_type,
                });
            }
        }
    }
}

/// The bytes decide what is an image. For anything else the caller knows best.
fn mime_type(start: &[u8], given: Option<String>) -> String {
    const UNKNOWN: &str = "application/octet-stream";
    const IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
    let found = infer::get(start).map(|kind| kind.mime_type());
    let given = given
        .as_deref()
        .filter(|given| !matches!(*given, "" | UNKNOWN));
    let image = found.filter(|found| IMAGES.contains(found));
    image.or(given).or(found).unwrap_or(UNKNOWN).to_owned()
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
