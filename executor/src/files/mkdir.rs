//! `POST /files/mkdir`.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use axum::Json;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use towline_shared::{ApiError, Query, Reason};

use super::mode::Mode;
use super::path::AbsolutePath;
use super::{OnPath, create_directories, sync_directory};

pub(super) async fn mkdir(query: Query) -> Result<Json<Value>, ApiError> {
    let (path, mode) = (AbsolutePath::from_query(&query)?, Mode::from_query(&query)?);
    let recursive = query.flag("recursive")?;
    let make = move || {
        let created = make_directory(&path, mode, recursive)?;
        Ok(Json(
            json!({"code": 200, "success": true, "path": &*path, "created": created}),
        ))
    };
    spawn_blocking(make).await?
}

/// Whether the last component was created.
fn make_directory(path: &Path, mode: Option<Mode>, recursive: bool) -> Result<bool, ApiError> {
    let path = path.components().as_path();
    let parent = path.parent().unwrap_or(path);
    if recursive {
        create_directories(parent).on("create", parent)?;
    }
    // Created with its mode, so that a private directory is never open for a moment.
    let created = match DirBuilder::new()
        .mode(mode.map_or(0o777, Mode::bits))
        .create(path)
    {
        Ok(()) => true,
        Err(_) if path.is_dir() => false,
        Err(error) if error.kind() == ErrorKind::NotFound && !recursive => {
            let message = format!("{} does not exist; add recursive=true", parent.display());
            return Err(ApiError::new(Reason::ParentNotFound, message));
        }
        Err(error) => return Err(error).on("create", path),
    };
    if let Some(mode) = mode {
        fs::set_permissions(path, mode.into()).on("set the mode of", path)?;
    }
    if created {
        sync_directory(parent).on("sync", parent)?;
    }
    Ok(created)
}
