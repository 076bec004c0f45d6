//! The folders that the executor keeps for itself. Each ignores itself for git, so that
//! `git status` does not show it and `git clean -fd` does not erase it.
//!
//! Everything here blocks.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use towline_shared::atomic::{IGNORE_ALL, IGNORE_FILE, Staged, create_directories};

/// The default data directory, in the workspace.
pub(crate) const DATA: &str = ".co/towline";

/// Makes `directory` if it is missing. Call it before each write, since it may have been removed.
pub(crate) fn create(directory: &Path) -> io::Result<()> {
    create_directories(directory)?;
    hide(directory);
    Ok(())
}

/// Hides `directory` from git, if it exists. Failing to is no reason to fail a request.
///
/// A data directory that the user chose may hold the user's files too, so there only the folders
/// inside it are hidden. The same goes for a link, and an ignore file that is there is left alone.
pub(crate) fn hide(directory: &Path) {
    let data = directory.ancestors().find(|path| path.ends_with(DATA));
    let directory = data.filter(|data| is_folder(data)).unwrap_or(directory);
    let path = directory.join(IGNORE_FILE);
    if path.symlink_metadata().is_ok() || !is_folder(directory) {
        return;
    }
    let write = || {
        let mut staged = Staged::new(directory, 0o666)?;
        staged.file().write_all(IGNORE_ALL.as_bytes())?;
        staged.file().sync_all()?;
        staged.claim(&path)
    };
    match write() {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            tracing::warn!(file = %path.display(), %error, "cannot hide a folder from git");
        }
        _ => {}
    }
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}
