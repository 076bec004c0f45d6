//! Reading a tar that is not to be trusted.

use std::cell::Cell;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, futimens, utimensat};
use tar::{Archive, Entry, EntryType};

use super::directories::Directories;
use super::pax::Records;
use super::replacements::Replacements;
use super::root::Root;
use super::{Error, Filter, gzip};
use crate::atomic::{self, Staged};

const BUFFER: usize = 128 * 1024;

/// What may come between two entries' contents. `tar` holds a long name whole, however long.
const MAX_HEADERS: u64 = 1024 * 1024;

/// What an entry counts for beyond its content, so that the limit bounds their number too.
const ENTRY_COST: u64 = 512;

#[derive(Clone)]
pub struct Rules {
    pub max_size: u64,
    /// Set-user-ID, set-group-ID and sticky.
    pub keeps_special_bits: bool,
    /// What the packer was told to leave out. It may not have.
    pub filter: Filter,
}

#[derive(Debug, Default)]
pub struct Unpacked {
    /// Regular files, and their bytes.
    pub files: u64,
    pub size: u64,
    /// What the packer says of files that changed or vanished.
    pub warnings: Vec<String>,
}

/// Merges a plain or gzipped tar into `target`, and returns once that is on disk. Whatever goes
/// wrong, each file is either whole or as it was.
pub fn unpack(input: impl Read, target: &Path, rules: Rules) -> Result<Unpacked, Error> {
    let input = gzip::decompressed(input).map_err(Error::Invalid)?;
    let (allowed, ran_out) = (Cell::new(MAX_HEADERS), Cell::new(false));
    let mut archive = Archive::new(Limited {
        input,
        allowed: &allowed,
        ran_out: &ran_out,
    });
    let mut entries = archive.entries().map_err(Error::Invalid)?.peekable();
    // What is no archive at all does not even create the target.
    if let Some(Err(cause)) = entries.next_if(Result::is_err) {
        return Err(Error::Invalid(cause));
    }
    if ran_out.get() {
        return Err(cut_short());
    }
    let (is_new, root) = (
        !target.exists(),
        Root::create(target, rules.filter.clone())?,
    );
    let mut job = Job {
        is_new,
        directories: Directories::new(root.path()),
        root,
        rules,
        last_file: None,
        replacements: Replacements::default(),
        unpacked: Unpacked::default(),
        buffer: vec![0; BUFFER],
    };
    let mut total = 0_u64;
    let filled = entries.try_for_each(|entry| {
        let mut entry = entry.map_err(Error::Invalid)?;
        total = total
            .saturating_add(entry.size())
            .saturating_add(ENTRY_COST);
        if total > job.rules.max_size {
            return Err(Error::TooLarge(job.rules.max_size));
        }
        if is_file(&entry) {
            allowed.set(entry.size());
        }
        job.add(&mut entry)?;
        allowed.set(MAX_HEADERS);
        Ok(())
    });
    let whole = filled
        .and(job.put_last_file())
        .and(job.replacements.put_all())
        .and_then(|()| match ran_out.get() {
            true => Err(cut_short()),
            // The padding, and with it gzip's checksum.
            false => io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(Error::Invalid),
        });
    // Even after a failure, so that no directory is left more open than it should be.
    whole.and(job.finish())
}

/// Reads a plain tar up to its end marker, and returns its packer's warnings.
pub fn check(input: impl Read) -> Result<Vec<String>, Error> {
    let (allowed, ran_out) = (Cell::new(MAX_HEADERS), Cell::new(false));
    let mut archive = Archive::new(Limited {
        input,
        allowed: &allowed,
        ran_out: &ran_out,
    });
    let mut warnings = Vec::new();
    for entry in archive.entries().map_err(Error::Invalid)? {
        let mut entry = entry.map_err(Error::Invalid)?;
        let records = Records::of(&mut entry).map_err(Error::Invalid)?;
        if let Some(failure) = records.failure {
            return Err(Error::Incomplete(failure));
        }
        warnings = records.warnings.unwrap_or(warnings);
        allowed.set(entry.size());
        io::copy(&mut entry, &mut io::sink()).map_err(Error::Invalid)?;
        allowed.set(MAX_HEADERS);
    }
    match ran_out.get() {
        true => Err(cut_short()),
        false => Ok(warnings),
    }
}

struct Job {
    root: Root,
    /// The archive's own top entry describes only a target that was not there.
    is_new: bool,
    rules: Rules,
    directories: Directories,
    /// It gets its name only once the next entry has not called it damaged.
    last_file: Option<(Staged, PathBuf)>,
    replacements: Replacements,
    unpacked: Unpacked,
    buffer: Vec<u8>,
}

impl Job {
    fn add(&mut self, entry: &mut Entry<'_, impl Read>) -> Result<(), Error> {
        let kind = entry.header().entry_type();
        let records = Records::of(entry).map_err(Error::Invalid)?;
        self.last_file.take_if(|_| records.is_damaged);
        self.put_last_file()?;
        if let Some(failure) = records.failure {
            return Err(Error::Incomplete(failure));
        }
        if let Some(warnings) = records.warnings {
            self.unpacked.warnings = warnings;
        }
        if kind == EntryType::XGlobalHeader {
            return Ok(());
        }
        let name = entry.path().map_err(Error::Invalid)?.into_owned();
        if records.is_sparse {
            return Err(Error::Refused(
                name,
                "it is a sparse file in the pax format; pack it in the GNU format, or not as sparse",
            ));
        }
        let bits = entry.header().mode().map_err(Error::Invalid)?;
        let mode = Permissions::from_mode(
            bits & if self.rules.keeps_special_bits {
                0o7777
            } else {
                0o777
            },
        );
        let time = records.modified.unwrap_or(Timespec {
            tv_sec: entry.header().mtime().map_err(Error::Invalid)? as i64,
            tv_nsec: 0,
        });
        let times = Timestamps {
            last_access: time,
            last_modification: time,
        };
        if kind == EntryType::Directory {
            return self.add_directory(&name, mode, time);
        }
        if !is_file(entry) {
            // A link may name or replace a file that is waiting.
            self.replacements.put_all()?;
        }
        let link = entry
            .link_name()
            .map_err(Error::Invalid)?
            .unwrap_or_default()
            .into_owned();
        let path = self.root.place(&name)?;
        let disk = |cause| Error::Disk(path.clone(), cause);
        match kind {
            _ if is_file(entry) => {
                let staged = Staged::new(path.parent().unwrap_or(&path), 0o600).map_err(disk)?;
                self.copy(entry, staged.file(), &path)?;
                staged.file().set_permissions(mode).map_err(disk)?;
                futimens(staged.file(), &times).map_err(|errno| disk(errno.into()))?;
                self.last_file = Some((staged, path));
                Ok(())
            }
            EntryType::Symlink => {
                self.root.note_link();
                atomic::put_with(&path, |name| std::os::unix::fs::symlink(&link, name))
                    .map_err(disk)?;
                utimensat(CWD, &path, &times, AtFlags::SYMLINK_NOFOLLOW)
                    .map_err(|errno| disk(errno.into()))
            }
            EntryType::Link => {
                let original = self.root.place(&link).map_err(|_| {
                    Error::Refused(name, "it is a hard link to something outside the target")
                })?;
                self.root.note_link();
                atomic::put_with(&path, |name| fs::hard_link(&original, name)).map_err(disk)
            }
            _ => Err(Error::Refused(
                name,
                "it is not a file, a directory or a link",
            )),
        }
    }

    fn put_last_file(&mut self) -> Result<(), Error> {
        let Some((staged, path)) = self.last_file.take() else {
            return Ok(());
        };
        self.replacements.put(staged, path)
    }

    fn add_directory(
        &mut self,
        name: &Path,
        mode: Permissions,
        time: Timespec,
    ) -> Result<(), Error> {
        let path = self.root.directory(name)?;
        let found = path
            .metadata()
            .map_err(|cause| Error::Disk(path.clone(), cause))?
            .permissions();
        // An earlier copy may have left it read-only. If it is another user's, filling it says so.
        let is_shut = found.mode() & 0o700 != 0o700;
        if is_shut {
            let _ = fs::set_permissions(&path, Permissions::from_mode(found.mode() | 0o700));
        }
        let mode = match !self.is_new && path == self.root.path() {
            false => mode,
            true if is_shut => found,
            true => return Ok(()),
        };
        self.directories.add(&path, mode.mode() & 0o7777, time)
    }

    fn copy(
        &mut self,
        entry: &mut Entry<'_, impl Read>,
        file: &File,
        path: &Path,
    ) -> Result<(), Error> {
        let disk = |cause| Error::Disk(path.to_owned(), cause);
        let is_sparse = entry.header().entry_type() == EntryType::GNUSparse;
        if is_sparse {
            file.set_len(entry.size()).map_err(disk)?;
        }
        let mut position = 0;
        while position < entry.size() {
            let count = entry.read(&mut self.buffer).map_err(Error::Invalid)?;
            if count == 0 {
                return Err(cut_short());
            }
            let bytes = &self.buffer[..count];
            if !is_sparse || bytes.iter().any(|&byte| byte != 0) {
                file.write_all_at(bytes, position).map_err(disk)?;
            }
            position += count as u64;
        }
        self.unpacked.files += 1;
        self.unpacked.size += entry.size();
        Ok(())
    }

    fn finish(self) -> Result<Unpacked, Error> {
        let root = self.root.path();
        let file_system = File::open(root).map_err(|cause| Error::Disk(root.to_owned(), cause))?;
        self.directories.apply()?;
        rustix::fs::syncfs(file_system)
            .map_err(|errno| Error::Disk(root.to_owned(), errno.into()))?;
        Ok(self.unpacked)
    }
}

fn is_file(entry: &Entry<'_, impl Read>) -> bool {
    matches!(
        entry.header().entry_type(),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse
    )
}

fn cut_short() -> Error {
    Error::Invalid(io::Error::other("it is cut short"))
}

/// Gives out only as much as it is `allowed`, and notes the end of its input, which `tar` would take
/// for the end of the archive.
struct Limited<'a, R> {
    input: R,
    allowed: &'a Cell<u64>,
    ran_out: &'a Cell<bool>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.ran_out.set(count == 0 && !buffer.is_empty());
        let left = self.allowed.get().checked_sub(count as u64);
        self.allowed.set(
            left.ok_or_else(|| io::Error::other("it has over 1MB of headers or padding in a row"))?,
        );
        Ok(count)
    }
}
