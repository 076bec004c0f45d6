//! A file's size, owner, mode and times, as the protocol has them.

use std::ffi::OsStr;
use std::fs::{self, File, FileTimes, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, chown, fchown, lchown};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use bytes::BufMut;
use jiff::Timestamp;
use rustix::fs::{AtFlags, CWD, OFlags, Stat, Timespec, Timestamps};
use towline_shared::api::Mode;

use super::fields::Fields;
use crate::accounts::Names;
use crate::files::{mode_letters, open};

const SIZE: u32 = 1;
const OWNER: u32 = 2;
const MODE: u32 = 4;
const TIMES: u32 = 8;

/// The attributes that a client wants set.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Changes {
    size: Option<u64>,
    owner: Option<(u32, u32)>,
    pub(super) mode: Option<u32>,
    /// Of access and of modification.
    times: Option<(u32, u32)>,
}

impl Changes {
    /// Extended attributes end the packet, and are left unread.
    pub(super) fn parse(fields: &mut Fields) -> Option<Self> {
        let (given, mut changes) = (fields.u32()?, Self::default());
        if given & SIZE != 0 {
            changes.size = Some(fields.u64()?);
        }
        if given & OWNER != 0 {
            changes.owner = Some((fields.u32()?, fields.u32()?));
        }
        if given & MODE != 0 {
            changes.mode = Some(Mode::of(fields.u32()?).bits());
        }
        if given & TIMES != 0 {
            changes.times = Some((fields.u32()?, fields.u32()?));
        }
        Some(changes)
    }

    /// In this order, since a new size changes the time and a new owner clears special bits.
    pub(super) fn apply_to_path(&self, path: &Path) -> io::Result<()> {
        if let Some(size) = self.size {
            open::existing(path, OFlags::WRONLY)?.set_len(size)?;
        }
        if let Some((user, group)) = self.owner {
            chown(path, Some(user), Some(group))?;
        }
        if let Some(mode) = self.mode {
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        self.set_times(path, AtFlags::empty())
    }

    /// Changes a symbolic link itself, and any other file as `apply_to_path` does.
    pub(super) fn apply_to_link(&self, path: &Path) -> io::Result<()> {
        if self.size.is_some() {
            let message = "lsetstat cannot change a size";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        if !path.symlink_metadata()?.is_symlink() {
            return self.apply_to_path(path);
        }
        if let Some((user, group)) = self.owner {
            lchown(path, Some(user), Some(group))?;
        }
        // Before the refusal, since a client that preserves a link's attributes sends them all.
        self.set_times(path, AtFlags::SYMLINK_NOFOLLOW)?;
        match self.mode {
            Some(_) => Err(io::Error::other("a symbolic link has no mode to change")),
            None => Ok(()),
        }
    }

    fn set_times(&self, path: &Path, flags: AtFlags) -> io::Result<()> {
        let Some((accessed, modified)) = self.times else {
            return Ok(());
        };
        let time = |seconds: u32| Timespec {
            tv_sec: seconds.into(),
            tv_nsec: 0,
        };
        let times = Timestamps {
            last_access: time(accessed),
            last_modification: time(modified),
        };
        Ok(rustix::fs::utimensat(CWD, path, &times, flags)?)
    }

    pub(super) fn apply_to_file(&self, file: &File) -> io::Result<()> {
        if let Some(size) = self.size {
            file.set_len(size)?;
        }
        if let Some((user, group)) = self.owner {
            fchown(file, Some(user), Some(group))?;
        }
        if let Some(mode) = self.mode {
            file.set_permissions(Permissions::from_mode(mode))?;
        }
        if let Some((accessed, modified)) = self.times {
            let time = |seconds: u32| UNIX_EPOCH + Duration::from_secs(seconds.into());
            let times = FileTimes::new().set_accessed(time(accessed));
            file.set_times(times.set_modified(time(modified)))?;
        }
        Ok(())
    }
}

pub(super) fn encode(metadata: Option<&Stat>, to: &mut Vec<u8>) {
    let Some(metadata) = metadata else {
        return to.put_u32(0);
    };
    to.put_u32(SIZE | OWNER | MODE | TIMES);
    to.put_u64(metadata.st_size as u64);
    to.put_u32(metadata.st_uid);
    to.put_u32(metadata.st_gid);
    to.put_u32(metadata.st_mode);
    for seconds in [metadata.st_atime, metadata.st_mtime] {
        to.put_u32(seconds.clamp(0, u32::MAX.into()) as u32);
    }
}

/// The entry's line in `ls -l`, in UTC. Clients show it as it is, or read the owner from it.
pub(super) fn long_name(name: &OsStr, metadata: &Stat, users: &Names, groups: &Names) -> Vec<u8> {
    const HALF_A_YEAR: u64 = 182 * 24 * 3600;
    let modified = Timestamp::from_second(metadata.st_mtime).unwrap_or_default();
    let time = match Timestamp::now().as_second().abs_diff(metadata.st_mtime) {
        ..HALF_A_YEAR => modified.strftime("%b %e %H:%M"),
        _ => modified.strftime("%b %e  %Y"),
    };
    let columns = format!(
        "{} {:>4} {:<8} {:<8} {:>8} {time} ",
        mode_letters(metadata.st_mode),
        metadata.st_nlink,
        users.or_number(metadata.st_uid),
        groups.or_number(metadata.st_gid),
        metadata.st_size,
    );
    [columns.as_bytes(), name.as_bytes()].concat()
}
