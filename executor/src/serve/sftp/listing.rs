//! A directory that a client is reading.

use std::ffi::OsString;
use std::fs::{self, Metadata, ReadDir};
use std::io;
use std::mem::take;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use towline_shared::budget::Share;

use super::attributes;
use crate::accounts::Names;

/// With the longest names, this many still fit in a packet.
const ENTRIES_AT_ONCE: usize = 256;

/// What the C library holds for an open directory.
pub(super) const READER_SIZE: usize = 32 * 1024;

pub(super) struct Entry {
    pub(super) name: OsString,
    /// Its line in `ls -l`.
    pub(super) line: Vec<u8>,
    pub(super) metadata: Option<Metadata>,
}

pub(super) struct DirectoryReader {
    /// `.` and `..`, which OpenSSH lists and `ReadDir` leaves out.
    dots: Vec<(OsString, Option<Metadata>)>,
    rest: ReadDir,
    _share: Share,
}

impl DirectoryReader {
    pub(super) fn open(path: &Path, _share: Share) -> io::Result<Self> {
        let rest = fs::read_dir(path)?;
        let dots = [".", ".."].map(|name| (name.into(), path.join(name).metadata().ok()));
        let dots = dots.into();
        Ok(Self { dots, rest, _share })
    }

    /// An entry that cannot be examined is still named, so that a copy does not skip it in silence.
    pub(super) fn next_entries(&mut self) -> io::Result<Vec<Entry>> {
        let mut found = take(&mut self.dots);
        for entry in self.rest.by_ref().take(ENTRIES_AT_ONCE) {
            let entry = entry?;
            found.push((entry.file_name(), entry.metadata().ok()));
        }
        if found.is_empty() {
            return Ok(Vec::new());
        }
        let (users, groups) = (Names::of_users(), Names::of_groups());
        let describe = |(name, metadata): (OsString, Option<Metadata>)| Entry {
            line: match &metadata {
                Some(metadata) => attributes::long_name(&name, metadata, &users, &groups),
                None => name.clone().into_vec(),
            },
            name,
            metadata,
        };
        Ok(found.into_iter().map(describe).collect())
    }
}
