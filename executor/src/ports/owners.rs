//! Which process holds a socket, by the links in `/proc/PID/fd`.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io, iter};

use towline_shared::ApiError;
use towline_shared::api::ports::PortProcess;

use crate::files::OnPath;

/// A machine may have millions of open files. Owners that are not found by then stay unknown.
const SEARCH_TIME: Duration = Duration::from_secs(5);

/// IDs that are reused during a walk up the parents could make it a loop.
const MAX_ANCESTORS: usize = 256;

pub(super) struct Owner {
    pub(super) process: PortProcess,
    pub(super) from_executor: bool,
}

/// The inodes of this process's sockets.
pub(super) fn own_sockets() -> Result<HashSet<u64>, ApiError> {
    let path = Path::new("/proc/self/fd");
    let files = open_files(path).on("list ports without", path)?;
    Ok(files.flatten().collect())
}

/// The owner of each of `inodes` that has one in sight. Of several it takes the lowest ID, which is
/// usually the parent of the rest.
pub(super) fn find(mut inodes: HashSet<u64>) -> HashMap<u64, Owner> {
    let deadline = Instant::now() + SEARCH_TIME;
    let has_time = || Instant::now() < deadline;
    // Not `getpid`, since `/proc` may be that of an outer namespace.
    let executor = fs::read_link("/proc/self").ok();
    let executor = executor.and_then(|link| link.to_str()?.parse().ok());
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut owners = HashMap::new();
    for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        if inodes.is_empty() || !has_time() {
            break;
        }
        // It may be another user's, or have ended.
        let Ok(files) = open_files(Path::new(&format!("/proc/{pid}/fd"))) else {
            continue;
        };
        for inode in files.take_while(|_| has_time()).flatten() {
            if inodes.contains(&inode)
                && let Some(owner) = describe(pid, executor)
            {
                inodes.remove(&inode);
                owners.insert(inode, owner);
            }
        }
    }
    owners
}

/// For each open file, its inode if it is a socket.
fn open_files(directory: &Path) -> io::Result<impl Iterator<Item = Option<u64>> + use<>> {
    Ok(fs::read_dir(directory)?.map_while(Result::ok).map(|entry| {
        let target = fs::read_link(entry.path()).ok()?;
        let inode = target.to_str()?.strip_prefix("socket:[")?;
        inode.strip_suffix(']')?.parse().ok()
    }))
}

fn describe(pid: u32, executor: Option<u32>) -> Option<Owner> {
    let (name, parent) = name_and_parent(pid)?;
    let ancestors = iter::successors(Some(parent), |&pid| Some(name_and_parent(pid)?.1));
    Some(Owner {
        process: PortProcess { pid, name },
        from_executor: ancestors
            .take(MAX_ANCESTORS)
            .any(|ancestor| Some(ancestor) == executor),
    })
}

/// From `PID (NAME) STATE PARENT …`, where the name may hold any bytes, brackets included.
fn name_and_parent(pid: u32) -> Option<(String, u32)> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let parent = rest.split_ascii_whitespace().nth(1)?.parse().ok()?;
    Some((name.to_owned(), parent))
}
