//! The modes and times of unpacked directories. They are set last, since filling a directory needs the
//! one and moves the other. Until then all but the latest wait in a file without a name.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};

use super::Error;

const MAX_IN_MEMORY: usize = 32 * 1024;

/// Without this bit, the owner cannot reach what is in a directory.
const SEARCH: u32 = 0o100;

pub(super) struct Directories {
    root: PathBuf,
    file: Option<File>,
    in_file: u64,
    /// The records that follow the file's.
    latest: Vec<u8>,
    /// Those at which a directory's mode lacks [`SEARCH`].
    shut_depths: BTreeSet<usize>,
}

struct Record {
    /// Relative to the root.
    name: PathBuf,
    mode: u32,
    time: Timespec,
}

impl Directories {
    pub(super) fn new(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            file: None,
            in_file: 0,
            latest: Vec::new(),
            shut_depths: BTreeSet::new(),
        }
    }

    /// Of two for one path, the later wins.
    pub(super) fn add(&mut self, path: &Path, mode: u32, time: Timespec) -> Result<(), Error> {
        let name = path.strip_prefix(&self.root).unwrap_or(path).to_owned();
        let record = Record { name, mode, time };
        if mode & SEARCH == 0 {
            self.shut_depths.insert(record.depth());
        }
        record.write(&mut self.latest);
        if self.latest.len() > MAX_IN_MEMORY {
            let spilled = self.spill(path);
            spilled.map_err(|cause| Error::Disk(path.to_owned(), cause))?;
        }
        Ok(())
    }

    pub(super) fn apply(&self) -> Result<(), Error> {
        self.set(|record| Some(record.mode | SEARCH))?;
        // Children first, since these shut them off.
        let mut depths = self.shut_depths.iter().rev();
        depths.try_for_each(|&depth| self.set(|it| (it.depth() == depth).then_some(it.mode)))
    }

    fn spill(&mut self, directory: &Path) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            // The root may be another user's.
            None => self.file.insert(
                tempfile::tempfile_in(&self.root)
                    .or_else(|_| tempfile::tempfile_in(directory))
                    .or_else(|cause| tempfile::tempfile().map_err(|_| cause))?,
            ),
        };
        file.write_all_at(&self.latest, self.in_file)?;
        self.in_file += self.latest.len() as u64;
        self.latest.clear();
        Ok(())
    }

    fn records(&self) -> io::Result<Box<dyn BufRead + '_>> {
        let Some(mut file) = self.file.as_ref() else {
            return Ok(Box::new(&self.latest[..]));
        };
        file.rewind()?;
        let earlier = BufReader::new(file.take(self.in_file));
        Ok(Box::new(earlier.chain(&self.latest[..])))
    }

    /// Passes over those for which `mode_of` has none.
    fn set(&self, mode_of: impl Fn(&Record) -> Option<u32>) -> Result<(), Error> {
        let lost = |cause| Error::Disk(self.root.clone(), cause);
        let mut records = self.records().map_err(lost)?;
        while let Some(record) = Record::read(&mut records).map_err(lost)? {
            let Some(mode) = mode_of(&record) else {
                continue;
            };
            let times = Timestamps {
                last_access: record.time,
                last_modification: record.time,
            };
            let path = self.root.join(record.name);
            let set = utimensat(CWD, &path, &times, AtFlags::empty())
                .map_err(io::Error::from)
                .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(mode)));
            // One that was already there may be another user's.
            if let Err(cause) = set
                && cause.kind() != ErrorKind::PermissionDenied
            {
                return Err(Error::Disk(path, cause));
            }
        }
        Ok(())
    }
}

impl Record {
    fn depth(&self) -> usize {
        self.name.iter().count()
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.put_u32(self.mode);
        out.put_i64(self.time.tv_sec);
        out.put_u32(self.time.tv_nsec as u32);
        out.put_slice(self.name.as_os_str().as_bytes());
        out.put_u8(0);
    }

    fn read(input: &mut impl BufRead) -> io::Result<Option<Self>> {
        if input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let (mut numbers, mut name) = ([0; 16], Vec::new());
        input.read_exact(&mut numbers)?;
        input.read_until(0, &mut name)?;
        name.pop();
        let mut numbers = &numbers[..];
        Ok(Some(Self {
            name: OsString::from_vec(name).into(),
            mode: numbers.get_u32(),
            time: Timespec {
                tv_sec: numbers.get_i64(),
                tv_nsec: numbers.get_u32().into(),
            },
        }))
    }
}
