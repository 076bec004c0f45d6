//! Making a directory. Everything here blocks.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use towline_shared::api::Mode;
use towline_shared::api::files::{MadeDirectory, Mkdir};
use towline_shared::atomic::{create_directories, create_directory, sync_directory};
use towline_shared::{ApiError, Reason};

use super::os_error::OnPath;
use super::path::AbsolutePath;

pub(crate) fn mkdir(request: Mkdir) -> Result<MadeDirectory, ApiError> {
    let path = AbsolutePath::parse(&request.path.0)?;
    let mode = Mode::parse(&request.mode.unwrap_or_default().0)?;
    Ok(MadeDirectory {
        success: true,
        created: make_directory(&path, mode, request.recursive)?,
        path: path.to_string_lossy().into_owned(),
    })
}

/// Whether the last component was created.
fn make_directory(path: &Path, mode: Option<Mode>, recursive: bool) -> Result<bool, ApiError> {
    let path = path.components().as_path();
    let parent = path.parent().unwrap_or(path);
    if recursive {
        create_directories(parent).on("create", parent)?;
    }
    // Created with its mode, so that a private directory is never open for a moment.
    let created = match create_directory(path, mode.map_or(0o777, Mode::bits)) {
        Ok(created) => created,
        Err(error) if error.kind() == ErrorKind::NotFound && !recursive => {
            let message = format!("{} does not exist; add recursive=true", parent.display());
            return Err(ApiError::new(Reason::ParentNotFound, message));
        }
        Err(error) => return Err(error).on("create", path),
    };
    if let Some(mode) = mode {
        fs::set_permissions(path, mode.into()).on("set the mode of", path)?;
        sync_directory(path).on("sync", path)?;
    }
    Ok(created)
}
