//! Describing, removing, moving and changing the mode of what is there. Everything here blocks.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use towline_shared::api::files::{AtPath, Changed, Chmod, ModeSet, Move, OneItem, Remove};
use towline_shared::api::{Mode, PathText};
use towline_shared::atomic::{Staged, create_directories, sync_directory};
use towline_shared::{ApiError, Reason};

use super::item::Found;
use super::os_error::OnPath;
use super::path::{AbsolutePath, is_a_home};
use super::target::keep_owner;

pub(crate) fn stat(request: AtPath) -> Result<OneItem, ApiError> {
    let path = AbsolutePath::parse(&request.path.0)?;
    let item = Found::at(&path)?.item;
    Ok(OneItem { item })
}

pub(crate) fn remove(request: Remove) -> Result<Changed, ApiError> {
    let (path, recursive) = (entry(&request.path, "path")?, request.recursive);
    let removed = match path
        .symlink_metadata()
        .on_existing("remove", &path)?
        .is_dir()
    {
        true if recursive => fs::remove_dir_all(&path),
        true => fs::remove_dir(&path),
        false => fs::remove_file(&path),
    };
    if removed
        .as_ref()
        .is_err_and(|error| error.kind() == ErrorKind::DirectoryNotEmpty)
        && !recursive
    {
        return Err(ApiError::new(
            Reason::NotEmpty,
            format!("{} is not empty; add recursive=true", path.display()),
        ));
    }
    removed
        .and_then(|()| sync_directory(parent(&path)))
        .on_existing("remove", &path)?;
    Ok(changed(&path))
}

pub(crate) fn rename(request: Move) -> Result<Changed, ApiError> {
    let (from, to) = (entry(&request.path, "path")?, entry(&request.to, "to")?);
    let overwrite = request.overwrite;
    let metadata = from.symlink_metadata().on_existing("move", &from)?;
    if metadata.is_dir() && to.starts_with(&from) && to != from {
        return Err(ApiError::new(
            Reason::InvalidPath,
            "to is inside the directory that would be moved",
        ));
    }
    create_directories(parent(&to)).on("create", parent(&to))?;
    let renamed = if overwrite {
        fs::rename(&from, &to)
    } else {
        rename_to_new(&from, &to)
    };
    let moved = match renamed {
        Err(error) if error.kind() == ErrorKind::CrossesDevices && metadata.is_file() => {
            move_by_copying(&from, &to, overwrite)
        }
        renamed => renamed,
    };
    match moved.as_ref().map_err(io::Error::kind) {
        Err(ErrorKind::AlreadyExists) if !overwrite => {
            return Err(ApiError::new(
                Reason::AlreadyExists,
                format!("{} exists; add overwrite=true", to.display()),
            ));
        }
        Err(ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists) => {
            return Err(ApiError::new(
                Reason::NotEmpty,
                format!("{} is a directory that is not empty", to.display()),
            ));
        }
        _ => moved
            .and_then(|()| sync_directory(parent(&to)))
            .and_then(|()| sync_directory(parent(&from)))
            .on(&format!("move {} to", from.display()), &to)?,
    }
    Ok(changed(&to))
}

pub(crate) fn chmod(request: Chmod) -> Result<ModeSet, ApiError> {
    let path = AbsolutePath::parse(&request.path.0)?;
    let mode = Mode::try_from(request.mode)?;
    fs::set_permissions(&*path, mode.into()).on_existing("set the mode of", &path)?;
    Ok(ModeSet {
        success: true,
        path: path.to_string_lossy().into_owned(),
        mode,
    })
}

fn changed(path: &Path) -> Changed {
    Changed {
        success: true,
        path: path.to_string_lossy().into_owned(),
    }
}

/// The original goes only once the copy is on disk under its name.
fn move_by_copying(from: &Path, to: &Path, overwrite: bool) -> io::Result<()> {
    let (mut source, mut copy) = (File::open(from)?, Staged::new(parent(to), 0o600)?);
    let metadata = source.metadata()?;
    io::copy(&mut source, &mut copy.file())?;
    keep_owner(copy.file(), &metadata);
    copy.file().set_permissions(metadata.permissions())?;
    copy.file().set_modified(metadata.modified()?)?;
    copy.file().sync_all()?;
    if overwrite {
        copy.put(to)
    } else {
        copy.claim(to)
    }?;
    sync_directory(parent(to))?;
    // Through a bind mount the two names can be one, which now holds the only copy.
    match from.symlink_metadata()?.ino() == metadata.ino() {
        true => fs::remove_file(from),
        false => Ok(()),
    }
}

/// A name in a directory. A slash or a dot after it is dropped, since that would follow a link.
fn entry(text: &PathText, parameter: &str) -> Result<PathBuf, ApiError> {
    let invalid = |message| ApiError::new(Reason::InvalidPath, message);
    if is_a_home(&text.0) {
        return Err(invalid(format!(
            "{parameter} {:?} is a home directory; spell out its path, or that of the file with this name",
            text.0
        )));
    }
    let path = AbsolutePath::parse(&text.0)
        .map_err(|error| invalid(error.message().replacen("path", parameter, 1)))?;
    match path.file_name() {
        Some(_) => Ok(path.components().collect()),
        None => Err(invalid(format!(
            "{parameter} must end in a name: {}",
            path.display()
        ))),
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Fails with `AlreadyExists` rather than replace `to`.
pub(crate) fn rename_to_new(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // The file system cannot refuse to replace.
        Err(Errno::INVAL) if to.symlink_metadata().is_ok() => Err(ErrorKind::AlreadyExists.into()),
        Err(Errno::INVAL) => fs::rename(from, to),
        renamed => Ok(renamed?),
    }
}
