//! Files that take the place of others. A rename can reach the disk before the bytes do, and a power
//! cut would then leave neither version. So these wait, and share one sync before their renames.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::Error;
use crate::atomic::Staged;

/// Each holds a descriptor.
const MAX_FILES: usize = 64;
/// The disk holds both versions meanwhile.
const MAX_BYTES: u64 = 8 * 1024 * 1024;

#[derive(Default)]
pub(super) struct Replacements {
    waiting: Vec<(Staged, PathBuf)>,
    bytes: u64,
    /// They are all on this one, since a sync covers one file system.
    device: u64,
}

impl Replacements {
    /// Names the file at once, unless a regular file has that name.
    pub(super) fn put(&mut self, staged: Staged, path: PathBuf) -> Result<(), Error> {
        let Some(old) = path.symlink_metadata().ok().filter(|old| old.is_file()) else {
            return staged.put(&path).map_err(|cause| Error::Disk(path, cause));
        };
        if old.dev() != self.device {
            self.put_all()?;
        }
        self.device = old.dev();
        self.bytes += staged.file().metadata().map_or(0, |file| file.len());
        self.waiting.push((staged, path));
        match self.waiting.len() < MAX_FILES && self.bytes < MAX_BYTES {
            true => Ok(()),
            false => self.put_all(),
        }
    }

    pub(super) fn put_all(&mut self) -> Result<(), Error> {
        let Self { waiting, .. } = std::mem::take(self);
        let synced = match &waiting[..] {
            [] => return Ok(()),
            [(only, _)] => only.file().sync_all(),
            [(first, _), ..] => rustix::fs::syncfs(first.file()).map_err(Into::into),
        };
        synced.map_err(|cause| Error::Disk(waiting[0].1.clone(), cause))?;
        waiting
            .into_iter()
            .try_for_each(|(staged, path)| staged.put(&path).map_err(|it| Error::Disk(path, it)))
    }
}
