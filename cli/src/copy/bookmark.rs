//! What an unfinished copy leaves for its next run: an upload's ID, a download's ETag, or a mark
//! that a tree has been begun.
//!
//! A bookmark only saves time, so a home directory that cannot hold one fails no copy.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

use towline_shared::atomic::write_private;
use towline_shared::settings::state_home;

/// As long as an executor keeps an unfinished upload by default.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Bookmark(Option<PathBuf>);

impl Bookmark {
    /// `subject` holds all that must be the same for the copy to be the same one.
    pub(super) fn of(subject: impl Hash) -> Self {
        Self(state_home().map(|home| home.join("copies").join(digest(subject))))
    }

    pub(super) fn read(&self) -> Option<String> {
        fs::read_to_string(self.0.as_ref().filter(|path| !is_old(path))?).ok()
    }

    pub(super) fn write(&self, text: &str) {
        let Some((path, directory)) = self
            .0
            .as_ref()
            .and_then(|path| Some((path, path.parent()?)))
        else {
            return;
        };
        for entry in fs::read_dir(directory)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| is_old(&entry.path()))
        {
            let _ = fs::remove_file(entry.path());
        }
        if write_private(path, text.as_bytes()).is_err() {
            self.remove();
        }
    }

    pub(super) fn remove(&self) {
        let _ = self.0.as_ref().map(fs::remove_file);
    }
}

pub(super) fn digest(subject: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    subject.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

fn is_old(path: &Path) -> bool {
    path.metadata()
        .and_then(|it| it.modified())
        .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > LIFETIME))
}
