//! Turning a client's path into an absolute one.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::files::expand_home;

/// The last component need not exist: `scp -r` asks for a directory's path before it makes it.
pub(super) fn real(path: &Path) -> io::Result<PathBuf> {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == ErrorKind::NotFound => {
            let parent = parent.canonicalize()?;
            let path = parent.join(name);
            match path.read_link() {
                // A loop of links does not get here: its error is not `NotFound`.
                Ok(target) => real(&parent.join(target)),
                Err(_) => Ok(path),
            }
        }
        (result, ..) => result,
    }
}

/// `~` is where relative paths start, as with OpenSSH: `scp` itself turns `~/a` into `a`.
/// `~name` is that user's home.
pub(super) fn expand(path: &Path, workspace: &Path) -> io::Result<PathBuf> {
    match path.strip_prefix("~") {
        Ok(rest) => Ok(workspace.join(rest)),
        Err(_) => Ok(workspace.join(expand_home(path)?)),
    }
}

/// What `~user` stands for. The client's own user has an empty name.
pub(super) fn home(user: &Path, workspace: &Path) -> io::Result<PathBuf> {
    let mut tilde = OsString::from("~");
    tilde.push(user);
    let home = expand(Path::new(&tilde), workspace)?;
    Ok(home.components().collect())
}
