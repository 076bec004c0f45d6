//! Carrying out requests, in the order that they came. Everything here blocks.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{OFlags, StatVfs, fstat, fstatvfs, lstat, stat, statvfs};

use super::copy::copy;
use super::handles::{HandleBudget, Handles, Open};
use super::listing::DirectoryReader;
use super::reply::{Replies, Reply};
use super::request::{self, Request};
use super::{MAX_DATA, MAX_PACKET, paths};
use crate::accounts::Names;
use crate::files::manage::rename_to_new;
use crate::files::open;
use crate::users::restore_workspace;

pub(super) struct Session {
    workspace: PathBuf,
    handles: Handles,
}

impl Session {
    pub(super) fn new(workspace: PathBuf, budget: HandleBudget) -> Self {
        Self {
            workspace,
            handles: Handles::new(budget),
        }
    }

    /// Adds exactly one reply.
    pub(super) fn answer(&mut self, packet: &[u8], replies: &mut Replies) {
        match request::parse(packet) {
            (id, Some(request)) => replies.push(id, self.perform(request)),
            (id, None) => replies.push(id, Ok(Reply::Malformed)),
        }
    }

    fn perform(&mut self, request: Request) -> io::Result<Reply<'_>> {
        let Self { workspace, handles } = self;
        // An empty path must not stand for the workspace in a removal.
        let at = |path: &Path| match path.as_os_str().is_empty() {
            true => PathBuf::new(),
            false => workspace.join(path),
        };
        let done = |result: io::Result<()>| result.map(|()| Reply::Done);
        match request {
            Request::Init => {
                // A command may have removed it. Absolute paths work even if it cannot be made.
                if let Err(error) = restore_workspace(workspace) {
                    tracing::warn!(%error, "cannot make the workspace again");
                }
                Ok(Reply::Version)
            }
            Request::Open(path, flags, changes) => handles
                .add(|| open(&at(path), flags, changes.mode).map(Open::File))
                .map(Reply::Handle),
            Request::OpenDirectory(path) => handles
                .add(|| DirectoryReader::open(&workspace.join(path)).map(Open::Directory))
                .map(Reply::Handle),
            Request::Close(handle) => done(handles.close(handle)),
            Request::Read(handle, offset, length) => {
                Ok(Reply::Content(handles.file(handle)?, offset, length))
            }
            // Linux ignores the offset on a file opened to append, as the protocol wants.
            Request::Write(handle, offset, data) => {
                done(handles.file(handle)?.write_all_at(data, offset))
            }
            Request::Sync(handle) => done(handles.file(handle)?.sync_all()),
            Request::Copy((source, from), length, (target, to)) => {
                let (source, target) = (handles.file(source)?, handles.file(target)?);
                let is_whole = copy((source, from), length, (target, to))?;
                Ok(if is_whole { Reply::Done } else { Reply::End })
            }
            Request::ReadDirectory(handle) => match handles.directory(handle)?.next_entries()? {
                entries if entries.is_empty() => Ok(Reply::End),
                entries => Ok(Reply::Entries(entries)),
            },

            Request::Stat(path) => Ok(Reply::Attributes(stat(at(path))?)),
            Request::LinkStat(path) => Ok(Reply::Attributes(lstat(at(path))?)),
            Request::HandleStat(handle) => Ok(Reply::Attributes(fstat(handles.file(handle)?)?)),
            Request::SetStat(path, changes) => done(changes.apply_to_path(&at(path))),
            Request::LinkSetStat(path, changes) => done(changes.apply_to_link(&at(path))),
            Request::HandleSetStat(handle, changes) => {
                done(changes.apply_to_file(handles.file(handle)?))
            }

            Request::Remove(path) => done(fs::remove_file(at(path))),
            Request::RemoveDirectory(path) => done(fs::remove_dir(at(path))),
            Request::MakeDirectory(path, changes) => {
                let mode = changes.mode.unwrap_or(0o777);
                done(DirBuilder::new().mode(mode).create(at(path)))
            }
            Request::Rename(from, to) => done(rename_to_new(&at(from), &at(to))),
            Request::PosixRename(from, to) => done(fs::rename(at(from), at(to))),
            Request::Symlink(target, link) => done(symlink(target, at(link))),
            Request::HardLink(target, link) => done(fs::hard_link(at(target), at(link))),

            Request::ReadLink(path) => fs::read_link(at(path)).map(Reply::Path),
            Request::RealPath(path) => paths::real(&workspace.join(path)).map(Reply::Path),
            Request::ExpandPath(path) => {
                paths::real(&paths::expand(path, workspace)?).map(Reply::Path)
            }
            Request::Home(user) => paths::home(user, workspace).map(Reply::Path),
            Request::OwnerNames(users, groups) => Ok(Reply::OwnerNames([
                names_of(&users, &Names::of_users()),
                names_of(&groups, &Names::of_groups()),
            ])),
            Request::StatVfs(path) => Ok(file_system(statvfs(at(path))?)),
            Request::HandleStatVfs(handle) => Ok(file_system(fstatvfs(handles.file(handle)?)?)),
            Request::Limits => {
                let limits = [MAX_PACKET, MAX_DATA, MAX_DATA, handles.limit()];
                Ok(Reply::Numbers(limits.map(|limit| limit as u64).into()))
            }
            Request::Unsupported => Ok(Reply::Unsupported),
        }
    }
}

fn open(path: &Path, wanted: u32, mode: Option<u32>) -> io::Result<File> {
    let mut flags = match wanted & 3 {
        3 => OFlags::RDWR,
        2 => OFlags::WRONLY,
        _ => OFlags::RDONLY,
    };
    for (bit, flag) in [
        (4, OFlags::APPEND),
        (8, OFlags::CREATE),
        (16, OFlags::TRUNC),
        (32, OFlags::EXCL),
    ] {
        flags.set(flag, wanted & bit != 0);
    }
    open::with_mode(path, flags, mode.unwrap_or(0o666))
}

/// An ID that has no name gets an empty one.
fn names_of(ids: &[u32], names: &Names) -> Vec<String> {
    let name = |&id| names.get(id).unwrap_or_default().to_owned();
    ids.iter().map(name).collect()
}

fn file_system(found: StatVfs) -> Reply<'static> {
    // The protocol has only "read-only" and "no setuid", with Linux's values.
    const KNOWN_FLAGS: u64 = 3;
    Reply::Numbers(vec![
        found.f_bsize,
        found.f_frsize,
        found.f_blocks,
        found.f_bfree,
        found.f_bavail,
        found.f_files,
        found.f_ffree,
        found.f_favail,
        found.f_fsid,
        found.f_flag.bits() & KNOWN_FLAGS,
        found.f_namemax,
    ])
}
