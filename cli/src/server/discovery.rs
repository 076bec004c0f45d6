//! How other commands find a running `towline dev`.
//!
//! Each one holds a lock on a file of its own. The kernel drops the lock however the process ends,
//! so a file left by `kill -9` never sends a token to whatever has taken the port since.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::PathBuf;

use towline_shared::atomic::Staged;
use towline_shared::settings::state_home;

use super::Server;

/// Withdrawn when dropped.
pub(crate) struct Announcement {
    path: PathBuf,
    _lock: File,
}

impl Announcement {
    pub(crate) fn make(server: &Server) -> io::Result<Self> {
        let directory =
            directory().ok_or_else(|| io::Error::other("there is no home directory"))?;
        for (path, _) in files().filter(|(_, file)| !is_held(file)) {
            let _ = fs::remove_file(path);
        }
        let staged = Staged::new(&directory, 0o600)?;
        let lock = staged.file().try_clone()?;
        lock.lock()?;
        staged.file().write_all(&serde_json::to_vec(server)?)?;
        let path = directory.join(format!("{}.json", uuid::Uuid::new_v4()));
        staged.replace(&path)?;
        Ok(Self { path, _lock: lock })
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// The newest first.
pub(crate) fn running() -> Vec<Server> {
    let mut held: Vec<_> = files().map(|(_, file)| file).filter(is_held).collect();
    held.sort_by_key(|file| file.metadata().and_then(|it| it.modified()).ok());
    held.into_iter()
        .rev()
        .filter_map(|file| serde_json::from_reader(io::BufReader::new(file)).ok())
        .collect()
}

fn directory() -> Option<PathBuf> {
    Some(state_home()?.join("running"))
}

fn files() -> impl Iterator<Item = (PathBuf, File)> {
    let entries = directory()
        .and_then(|directory| fs::read_dir(directory).ok())
        .into_iter()
        .flatten()
        .flatten();
    let paths = entries
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|it| it == "json"));
    paths.filter_map(|path| File::open(&path).ok().map(|file| (path, file)))
}

fn is_held(file: &File) -> bool {
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}
