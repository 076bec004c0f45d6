//! A directory that a client is reading. Between requests it is only a descriptor, so thousands may
//! be open without drawing on the memory budget. The C library would hold 32 KB for each.

use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::{MaybeUninit, take};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, RawDir, Stat, statat};
use rustix::io::Errno;

use super::attributes;
use crate::accounts::Names;

/// With the longest names, this many and those of one more read still fit in a packet.
const ENTRIES_AT_ONCE: usize = 256;

const READ_SIZE: usize = 4 * 1024;

/// OpenSSH lists them, though not every file system does.
const DOTS: [&str; 2] = [".", ".."];

pub(super) struct Entry {
    pub(super) name: OsString,
    /// Its line in `ls -l`.
    pub(super) line: Vec<u8>,
    pub(super) metadata: Option<Stat>,
}

pub(super) struct DirectoryReader {
    directory: OwnedFd,
    is_at_start: bool,
}

impl DirectoryReader {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self {
            directory: rustix::fs::open(path, flags, Mode::empty())?,
            is_at_start: true,
        })
    }

    /// An entry that cannot be examined is still named, so that a copy does not skip it in silence.
    pub(super) fn next_entries(&mut self) -> io::Result<Vec<Entry>> {
        let found = self.next_names()?;
        if found.is_empty() {
            return Ok(Vec::new());
        }
        let (users, groups) = (Names::of_users(), Names::of_groups());
        let describe = |name: OsString| {
            let metadata = statat(&self.directory, &name, AtFlags::SYMLINK_NOFOLLOW).ok();
            Entry {
                line: match &metadata {
                    Some(metadata) => attributes::long_name(&name, metadata, &users, &groups),
                    None => name.clone().into_vec(),
                },
                name,
                metadata,
            }
        };
        Ok(found.into_iter().map(describe).collect())
    }

    /// It takes all of each read, so the descriptor's own position is the place to go on from.
    fn next_names(&mut self) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        if take(&mut self.is_at_start) {
            names.extend(DOTS.map(OsString::from));
        }
        let mut buffer = [MaybeUninit::uninit(); READ_SIZE];
        let mut entries = RawDir::new(&self.directory, &mut buffer);
        while names.len() < ENTRIES_AT_ONCE || !entries.is_buffer_empty() {
            let entry = match entries.next() {
                // A directory that has been removed is empty.
                None | Some(Err(Errno::NOENT)) => break,
                Some(entry) => entry?,
            };
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if !DOTS.iter().any(|dots| name == *dots) {
                names.push(name.to_owned());
            }
        }
        Ok(names)
    }
}
