//! The workspace, which is the default user's, and the executor's data, which no user may touch.
//!
//! Root follows only paths that no user can change. Otherwise a link in place of one of their folders
//! would have it write, or give away, whatever the link names. Everything here blocks.

use std::fs::{self, DirBuilder, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::path::{Path, PathBuf};

use super::{Other, User};

/// The default data directory of an executor that switches users.
pub(crate) const DATA: &str = "/var/lib/towline-executor";

const WRITABLE_BY_OTHERS: u32 = 0o022;
const STICKY: u32 = 0o1000;

/// Makes the workspace if it is missing. If it is then root's and empty, as an engine makes a working
/// directory or a volume, the default user gets it. `workspace` must be as the operator gave it, since
/// a resolved path does not show whether a user's link chose it. Nor does a relative one.
pub(crate) fn set_up_workspace(workspace: &Path) -> io::Result<()> {
    let user = User::default();
    let made = user.run(|| fs::create_dir_all(workspace));
    match &user.0 {
        Some(other) if workspace.is_absolute() => hand_over(workspace, other).or(made),
        _ => made,
    }
}

/// Makes the workspace again if it has been removed.
pub(crate) fn restore_workspace(workspace: &Path) -> io::Result<()> {
    User::own().run(|| match workspace.is_dir() {
        true => Ok(()),
        false => set_up_workspace(workspace),
    })
}

fn hand_over(workspace: &Path, to: &Other) -> io::Result<()> {
    create_beyond_users(workspace, 0o755)?;
    let is_work = |entry: io::Result<fs::DirEntry>| {
        entry.map_or(true, |entry| entry.file_name() != "lost+found")
    };
    // One such as /tmp is everyone's already.
    if is_closed(&workspace.metadata()?) && !workspace.read_dir()?.any(is_work) {
        let (user, group) = (to.credentials.user, to.credentials.group);
        lchown(workspace.canonicalize()?, Some(user), Some(group))?;
    }
    Ok(())
}

/// Makes `data` if it is missing, and refuses one that a user could write in or replace.
pub(crate) fn protect_data(data: &Path) -> io::Result<()> {
    match create_beyond_users(data, 0o700) {
        // Then nobody else can make it either, and what needs it says so.
        Err(error) if error.kind() == ErrorKind::ReadOnlyFilesystem => Ok(()),
        Ok(()) if !is_closed(&data.metadata()?) => Err(open_to_users(data)),
        created => created,
    }
}

/// Creates `path` one folder at a time, and stops at the first step that a user could change.
fn create_beyond_users(path: &Path, last_mode: u32) -> io::Result<()> {
    let mut reached = PathBuf::new();
    for name in path.components() {
        reached.push(name);
        let mode = if reached == path { last_mode } else { 0o755 };
        match reached.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                DirBuilder::new().mode(mode).create(&reached)?;
            }
            Ok(link) if link.is_symlink() && link.uid() == 0 => {
                // This fails for a loop of links, which would never end below.
                reached.metadata()?;
                let target = reached.with_file_name(reached.read_link()?);
                create_beyond_users(&target, mode)?;
            }
            // In a sticky folder, only root can replace what is root's.
            Ok(found) if is_closed(&found) || (found.uid() == 0 && found.mode() & STICKY != 0) => {}
            found => return Err(found.err().unwrap_or_else(|| open_to_users(&reached))),
        }
    }
    Ok(())
}

fn is_closed(folder: &Metadata) -> bool {
    folder.uid() == 0 && folder.mode() & WRITABLE_BY_OTHERS == 0
}

fn open_to_users(path: &Path) -> io::Error {
    io::Error::other(format!(
        "users other than root can change {}",
        path.display()
    ))
}
