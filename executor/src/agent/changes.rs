//! The files that a turn changed, from a walk of the workspace before it and another after.
//!
//! Both walks are in the same order, so the first waits in a spool and is compared as a stream.

use std::ffi::OsStr;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use towline_shared::api::agent::{Change, ChangeKind};
use towline_shared::units::show_duration;

use super::text::Object;
use crate::files::is_missing;
use crate::files::tree::{Tree, Visit};
use crate::memory::{Spool, Spooled};
use crate::users::User;

/// The list is part of the turn's record, which is read whole.
const MAX_CHANGES: usize = 1000;
const MAX_PATHS_SIZE: usize = 128 * 1024;

/// For each of the two walks.
const WALK_TIMEOUT: Duration = Duration::from_secs(30);

/// Files' times come from a clock that ticks this seldom. A second write in one tick would not show.
const TICK: Duration = Duration::from_millis(10);

/// Part of the stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Changes {
    files: Vec<Change>,
    truncated: bool,
}

#[derive(Clone)]
pub(super) struct Workspace {
    pub(super) root: PathBuf,
    /// The folder of attachments, which are not the agent's work.
    pub(super) uploads: PathBuf,
}

/// The workspace as it was: each file's path, a NUL, and its version.
pub(super) struct Snapshot {
    workspace: Workspace,
    files: Spooled,
}

struct Version {
    path: PathBuf,
    /// Of all that a write, a replacement or a new mode changes.
    hash: u64,
}

impl Changes {
    /// For a turn whose changes could not be found.
    pub(super) fn unknown() -> Self {
        Self {
            files: Vec::new(),
            truncated: true,
        }
    }

    /// As callers see them.
    pub(super) fn members(&self) -> Object {
        Object::of(match self.truncated {
            true => json!({"changes": self.files, "changes_truncated": true}),
            false => json!({"changes": self.files}),
        })
    }
}

impl Snapshot {
    pub(super) async fn take(workspace: Workspace) -> io::Result<Self> {
        let walked = workspace.clone();
        let (files, is_fresh) = in_time(move |abandoned| {
            let fresh = Timestamp::now() - TICK;
            let (mut files, mut is_fresh) = (Spool::new(), false);
            walked.walk(abandoned, &mut |file, changed| {
                is_fresh |= changed >= (fresh.as_second(), fresh.subsec_nanosecond().into());
                files.write_all(file.path.as_os_str().as_bytes())?;
                files.write_all(&[0])?;
                files.write_all(&file.hash.to_ne_bytes()).map(|()| true)
            })?;
            Ok((files.finish(), is_fresh))
        })
        .await?;
        if is_fresh {
            sleep(TICK).await;
        }
        Ok(Self { workspace, files })
    }

    /// What is different now.
    pub(super) async fn changes(self) -> io::Result<Changes> {
        in_time(move |abandoned| self.compare(abandoned)).await
    }

    /// Blocks.
    fn compare(self, abandoned: CancellationToken) -> io::Result<Changes> {
        let (mut changes, mut size) = (Changes::default(), 0);
        // Returns whether there is room for more.
        let mut note = |path: &Path, kind| {
            // A file may only have come to be ignored, or to lie where it cannot be read.
            let is_gone = || match path.symlink_metadata() {
                Ok(found) => !found.is_file() && !found.is_symlink(),
                Err(error) => is_missing(&error),
            };
            if kind != ChangeKind::Removed || is_gone() {
                size += path.as_os_str().len();
                changes.truncated = changes.files.len() == MAX_CHANGES || size > MAX_PATHS_SIZE;
                let path = path.to_string_lossy().into_owned();
                let change = Change { path, r#type: kind };
                changes.files.extend((!changes.truncated).then_some(change));
            }
            !changes.truncated
        };
        let mut earlier = BufReader::new(self.files);
        let mut next = read_version(&mut earlier)?;
        // Takes in the next file as it is now, or the end.
        let mut step = |now: Option<Version>| {
            let precedes = |old: &mut Version| now.as_ref().is_none_or(|now| old.path < now.path);
            while let Some(old) = next.take_if(precedes) {
                if !note(&old.path, ChangeKind::Removed) {
                    return Ok(false);
                }
                next = read_version(&mut earlier)?;
            }
            let Some(now) = now else { return Ok(true) };
            let Some(old) = next.take_if(|old| old.path == now.path) else {
                return Ok(note(&now.path, ChangeKind::Created));
            };
            next = read_version(&mut earlier)?;
            Ok(old.hash == now.hash || note(&now.path, ChangeKind::Modified))
        };
        if (self.workspace).walk(abandoned, &mut |now, _| step(Some(now)))? {
            step(None)?;
        }
        Ok(changes)
    }
}

/// A file's `ctime`, in seconds and nanoseconds.
type ChangeTime = (i64, i64);

impl Workspace {
    /// Goes on while `visit` returns true, and returns whether it came to the end. Blocks.
    fn walk(
        &self,
        abandoned: CancellationToken,
        visit: &mut dyn FnMut(Version, ChangeTime) -> io::Result<bool>,
    ) -> io::Result<bool> {
        let mut tree = match Tree::new(&self.root, true, abandoned.clone()) {
            Err(error) if is_missing(&error) => return Ok(true),
            tree => tree?,
        };
        while let Some(found) = tree.next(&|path, _| path != self.uploads) {
            if let Visit::File(path) | Visit::Link(path) = found
                && let Ok(file) = path.symlink_metadata()
            {
                // No program can set this time back, as `cp -p` and `tar` do with the other.
                let changed = (file.ctime(), file.ctime_nsec());
                let version = (changed, file.mtime(), file.mtime_nsec(), file.len());
                let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(version);
                if !visit(Version { path, hash }, changed)? {
                    return Ok(false);
                }
            }
        }
        Ok(!abandoned.is_cancelled())
    }
}

fn read_version(files: &mut BufReader<Spooled>) -> io::Result<Option<Version>> {
    let (mut path, mut hash) = (Vec::new(), [0; 8]);
    files.read_until(0, &mut path)?;
    let Some((_, path)) = path.split_last() else {
        return Ok(None);
    };
    files.read_exact(&mut hash)?;
    Ok(Some(Version {
        path: OsStr::from_bytes(path).into(),
        hash: u64::from_ne_bytes(hash),
    }))
}

/// Does `walk` with the agent's rights. It is abandoned when this times out or is dropped.
async fn in_time<T: Send + 'static>(
    walk: impl FnOnce(CancellationToken) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let abandoned = CancellationToken::new();
    let _guard = abandoned.clone().drop_guard();
    let walking = User::default().spawn_blocking(move || walk(abandoned));
    let walked = timeout(WALK_TIMEOUT, walking).await;
    walked.map_err(|_| {
        let limit = show_duration(WALK_TIMEOUT);
        io::Error::other(format!("looking through the workspace took over {limit}"))
    })??
}
