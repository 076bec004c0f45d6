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

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT, utimensat};
use rustix::io::Errno;
use towline_shared::api::Mode;
use towline_shared::atomic::{Staged, create_directories, sync_directory};
use towline_shared::{ApiError, Reason};

use super::commit_options::CommitOptions;
use super::in_place;
use super::os_error::{OnPath, special_file};

/// The kernel's own bound on a chain of links.
const MAX_LINKS: usize = 40;

/// Makes checking a file's version and replacing it one step. The lock is chosen by the last name
/// alone, which every path to the file shares, or by the inode of a file with hard links.
static COMMITTING: [ReentrantMutex<()>; 64] = [const { ReentrantMutex::new(()) }; 64];

type Lock = ReentrantMutexGuard<'static, ()>;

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
    pub(super) fn stage(&self, options: &CommitOptions) -> Result<Staged, ApiError> {
        options.check_version(&self.path, self.existing.as_ref())?;
        let private = options.mode.is_some() || self.existing.is_some();
        let beside = || Staged::new(self.directory(), if private { 0o600 } else { 0o666 });
        let staged = match self.existing {
            // The file's directory need not be writable for this.
            Some(_) if options.in_place => in_place::open(&self.path)
                .and_then(|_| beside().or_else(|_| Staged::new(&std::env::temp_dir(), 0o600))),
            Some(_) if in_place::is_mount_point(&self.path) => return Err(self.mounted()),
            _ => beside(),
        };
        staged.on("write", &self.path)
    }

    /// Gives the target the content of `staged` if `options` allow, and returns its metadata.
    pub(super) fn commit(
        &self,
        staged: Staged,
        options: &CommitOptions,
    ) -> Result<Metadata, ApiError> {
        self.commit_with(staged, options, File::sync_all)
    }

    /// The same, with the `sync` of `staged` left to a caller that would keep it after a failure.
    pub(super) fn commit_with(
        &self,
        staged: Staged,
        options: &CommitOptions,
        sync: impl FnOnce(&File) -> io::Result<()>,
    ) -> Result<Metadata, ApiError> {
        options.check_content(&self.path, staged.file())?;
        if options.in_place && self.current().is_some() {
            // Otherwise a lost write could be read back, and copied.
            sync(staged.file()).on("write", &self.path)?;
            let _alone = self.lock_if(options)?;
            if let Some(attributes) = &options.attributes {
                let set = in_place::open(&self.path).and_then(|file| attributes.replace_on(&file));
                set.on("set the metadata of", &self.path)?;
            }
            return in_place::overwrite(&self.path, staged.file(), options.mode)
                .on("write", &self.path);
        }
        if let Some(attributes) = &options.attributes {
            let set = attributes.replace_on(staged.file());
            set.on("set the metadata of", &self.path)?;
        }
        let prepare = || {
            // The file may have changed hands during a long upload.
            let replaced = self.current().or(self.existing.clone());
            // The owner goes first, because changing it clears the special bits.
            if let Some(replaced) = &replaced {
                keep_owner(staged.file(), replaced);
            }
            if let Some(mode) = options
                .mode
                .or(replaced.map(|old| Mode::of(old.mode()).plain()))
            {
                staged.file().set_permissions(mode.into())?;
            }
            // The kernel's own times are coarse, and inodes are reused, so two ETags could be alike.
            let _ = staged.file().set_modified(SystemTime::now());
            sync(staged.file())?;
            create_directories(self.directory())?;
            staged.file().metadata()
        };
        let metadata = prepare().on("write", &self.path)?;
        let alone = self.lock_if(options)?;
        match staged.put(&self.path) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => return Err(self.mounted()),
            put => put.on("write", &self.path)?,
        }
        if options.shows_as_write {
            self.report_write(&metadata);
        }
        drop(alone);
        sync_directory(self.directory()).on("write", &self.path)?;
        Ok(metadata)
    }

    /// inotify takes the setting of a file's modification time alone for a write, even to what it was.
    fn report_write(&self, file: &Metadata) {
        let time = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec };
        let times = Timestamps {
            last_access: time(0, UTIME_OMIT),
            last_modification: time(file.mtime(), file.mtime_nsec()),
        };
        let _ = utimensat(CWD, &self.path, &times, AtFlags::SYMLINK_NOFOLLOW);
    }

    /// Keeps other threads' uploads and edits off the file.
    pub(super) fn lock(&self) -> Lock {
        let name = self.path.file_name().unwrap_or_default();
        let key = match &self.existing {
            Some(file) if file.nlink() > 1 => file.ino(),
            _ => BuildHasherDefault::<DefaultHasher>::default().hash_one(name),
        };
        COMMITTING[key as usize % COMMITTING.len()].lock()
    }

    /// The same, if its version is one that `options` allow.
    fn lock_if(&self, options: &CommitOptions) -> Result<Lock, ApiError> {
        let alone = self.lock();
        options.check_version(&self.path, self.current().as_ref())?;
        Ok(alone)
    }

    fn current(&self) -> Option<Metadata> {
        let found = fs::symlink_metadata(&self.path).ok();
        found.filter(Metadata::is_file)
    }

    fn mounted(&self) -> ApiError {
        let message = format!(
            "cannot replace {}: it is busy, as a bind-mounted file is; upload it with in_place=true",
            self.path.display()
        );
        ApiError::new(Reason::Busy, message)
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
