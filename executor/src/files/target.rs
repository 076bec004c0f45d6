//! Where an upload lands, and with which owner and permissions.
//!
//! Everything here blocks.

use std::fs::{self, File, Metadata};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;
use rustix::io::Errno;
use towline_shared::ApiError;

use super::mode::Mode;
use super::os_error::{OnPath, special_file};
use super::terms::Terms;
use super::{Staged, create_directories, sync_directory};

/// The kernel's own bound on a chain of links.
const MAX_LINKS: usize = 40;

/// Makes checking a file's version and replacing it one step. The lock is chosen by the last name
/// alone, which every path to the file shares.
static RENAMING: [Mutex<()>; 64] = [const { Mutex::new(()) }; 64];

/// A regular file, or a free name, at the end of any links.
pub(super) struct Target {
    path: PathBuf,
    existing: Option<Metadata>,
}

impl Target {
    pub(super) fn resolve(given: &Path) -> Result<Self, ApiError> {
        // The kernel also sees through links such as /dev/stdout, whose text is no path.
        if fs::metadata(given).is_ok_and(|found| !found.is_file() && !found.is_dir()) {
            return Err(special_file(given));
        }
        Self::follow_links(given).on("write", given)
    }

    fn follow_links(given: &Path) -> io::Result<Self> {
        let mut path = given.to_owned();
        for _ in 0..MAX_LINKS {
            let last = path
                .as_os_str()
                .as_bytes()
                .rsplit(|&byte| byte == b'/')
                .next();
            if let Some(b"" | b"." | b"..") = last {
                return Err(Errno::ISDIR.into());
            }
            let existing = match fs::symlink_metadata(&path) {
                Ok(link) if link.is_symlink() => {
                    let directory = path.parent().unwrap_or(&path);
                    path = tidy(&directory.join(fs::read_link(&path)?));
                    continue;
                }
                Ok(found) if found.is_dir() => return Err(Errno::ISDIR.into()),
                Ok(found) => Some(found),
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                Err(error) => return Err(error),
            };
            return Ok(Self { path, existing });
        }
        Err(Errno::LOOP.into())
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Starts the new content. It is private until `commit`, unless it is to have the default mode.
    pub(super) fn stage(&self, terms: &Terms) -> Result<Staged, ApiError> {
        terms.check_version(&self.path, self.existing.as_ref())?;
        let private = terms.mode.is_some() || self.existing.is_some();
        Staged::new(self.directory(), if private { 0o600 } else { 0o666 }).on("write", &self.path)
    }

    /// Puts `staged` in place if the terms hold, and returns its metadata.
    pub(super) fn commit(&self, staged: Staged, terms: &Terms) -> Result<Metadata, ApiError> {
        terms.check_content(&self.path, staged.file())?;
        let current = || {
            fs::symlink_metadata(&self.path)
                .ok()
                .filter(Metadata::is_file)
        };
        let prepare = || {
            // The file may have changed hands during a long upload.
            let replaced = current().or(self.existing.clone());
            // The owner goes first, because changing it clears the special bits.
            if let Some(replaced) = &replaced {
                keep_owner(staged.file(), replaced);
            }
            if let Some(mode) = terms
                .mode
                .or(replaced.map(|old| Mode::of(old.mode()).plain()))
            {
                staged.file().set_permissions(mode.into())?;
            }
            // The kernel's own times are coarse, and inodes are reused, so two ETags could be alike.
            let _ = staged.file().set_modified(SystemTime::now());
            staged.file().sync_all()?;
            create_directories(self.directory())?;
            staged.file().metadata()
        };
        let metadata = prepare().on("write", &self.path)?;
        {
            let name = self.path.file_name().unwrap_or_default();
            let _alone = RENAMING[BuildHasherDefault::<DefaultHasher>::default().hash_one(name)
                as usize
                % RENAMING.len()]
            .lock();
            terms.check_version(&self.path, current().as_ref())?;
            staged.put(&self.path).on("write", &self.path)?;
        }
        sync_directory(self.directory()).on("write", &self.path)?;
        Ok(metadata)
    }

    fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}

/// Only root can give a file away. Others may still keep its group.
pub(super) fn keep_owner(file: &File, replaced: &Metadata) {
    let (user, group) = (Some(replaced.uid()), Some(replaced.gid()));
    let _ = fchown(file, user, group).or_else(|_| fchown(file, None, group));
}

/// The path without the `..` that a relative link brings in, where its directory exists.
fn tidy(path: &Path) -> PathBuf {
    let directory = path
        .parent()
        .and_then(|directory| directory.canonicalize().ok());
    match (directory, path.file_name()) {
        (Some(directory), Some(name)) => directory.join(name),
        _ => path.to_owned(),
    }
}
