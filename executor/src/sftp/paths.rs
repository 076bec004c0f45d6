//! Turning a client's path into an absolute one.

use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::accounts::Account;

/// The last component need not exist: `scp -r` asks for a directory's path before it makes it.
pub(super) fn real(path: &Path) -> io::Result<PathBuf> {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == ErrorKind::NotFound => {
            Ok(parent.canonicalize()?.join(name))
        }
        (result, ..) => result,
    }
}

/// `~` is the workspace, because `scp` itself turns `~/a` into the relative path `a`.
pub(super) fn expand(path: &Path, workspace: &Path) -> io::Result<PathBuf> {
    let mut components = path.components();
    let first = components.next().map(|first| first.as_os_str().as_bytes());
    let start = match first.and_then(|first| first.strip_prefix(b"~")) {
        None => return real(&workspace.join(path)),
        Some(b"") => workspace.to_owned(),
        Some(user) => home_of(user)?,
    };
    real(&start.join(components))
}

fn home_of(user: &[u8]) -> io::Result<PathBuf> {
    Account::find(|account| account.name.as_bytes() == user)?
        .map(|account| account.home.into())
        .ok_or_else(|| io::Error::new(ErrorKind::NotFound, "no such user"))
}
