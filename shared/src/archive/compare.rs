//! Whether a directory already has what a manifest's record describes.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Filter;
use super::manifest::{Kind, Record, milliseconds};

/// It follows no link below the root and looks at nothing that is left out, so a manifest learns
/// nothing of other files.
pub struct Target {
    root: PathBuf,
    filter: Filter,
    /// The name of a directory that was reached without a link. Records come directory by directory.
    entered: PathBuf,
}

impl Target {
    pub fn new(root: &Path, filter: Filter) -> Self {
        Self {
            root: root.to_owned(),
            filter,
            entered: PathBuf::new(),
        }
    }

    /// A directory where the target has a link is an error. Its files would be written through the
    /// link, perhaps over others that have been found unchanged.
    pub fn has(&mut self, record: &Record<'_>) -> io::Result<bool> {
        let is_directory = record.kind == Kind::Directory;
        let Some(parent) = record.name.parent() else {
            return Ok(is_directory && self.root.is_dir());
        };
        if !self.enter(parent) || self.filter.leaves_out(record.name, is_directory, None) {
            return Ok(false);
        }
        let path = self.root.join(record.name);
        let Ok(found) = path.symlink_metadata() else {
            return Ok(false);
        };
        let has_mode = found.mode() & 0o777 == record.mode & 0o777;
        Ok(match record.kind {
            Kind::File => has_mode && is_same_file(&found, record),
            Kind::Directory if found.is_symlink() => {
                let message =
                    format!("{path:?} is a link, and a directory in the source; remove it");
                return Err(io::Error::new(io::ErrorKind::AlreadyExists, message));
            }
            Kind::Directory => has_mode && found.is_dir(),
            Kind::Link => {
                fs::read_link(path).is_ok_and(|link| link.as_os_str() == record.link.as_os_str())
            }
            Kind::Unreadable => false,
        })
    }

    fn enter(&mut self, directory: &Path) -> bool {
        if directory.as_os_str() == self.entered.as_os_str() {
            return true;
        }
        while !directory.starts_with(&self.entered) {
            self.entered.pop();
        }
        for name in directory.iter().skip(self.entered.iter().count()) {
            self.entered.push(name);
            let found = self.root.join(&self.entered).symlink_metadata();
            if !found.is_ok_and(|found| found.is_dir())
                || self.filter.leaves_out(&self.entered, true, None)
            {
                self.entered.pop();
                return false;
            }
        }
        true
    }
}

/// Either file may have come out of a tar, which has whole seconds for all but the newest files. A
/// time that has passed through a float may be a little off.
fn is_same_file(found: &Metadata, record: &Record<'_>) -> bool {
    let time = milliseconds(found);
    let (earlier, later) = (time.min(record.time), time.max(record.time));
    let gap = later.abs_diff(earlier);
    let is_same_time = gap <= 1 || (earlier % 1000 == 0 && gap < 1000);
    found.is_file() && found.len() == record.size && is_same_time
}
