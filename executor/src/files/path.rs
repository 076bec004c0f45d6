//! A path as callers give it.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use towline_shared::{ApiError, Query};

/// Absolute, and free of NUL bytes. There is no jail: the sandbox is the boundary.
#[derive(Debug, Clone)]
pub(super) struct AbsolutePath(PathBuf);

impl AbsolutePath {
    pub(super) fn parse(text: &str) -> Result<Self, ApiError> {
        let message = match text {
            "" => "path is missing or empty".to_owned(),
            _ if text.contains('\0') => format!("path holds a NUL byte: {text:?}"),
            _ if !text.starts_with('/') => format!("path must be absolute: {text:?}"),
            _ => return Ok(Self(text.into())),
        };
        Err(ApiError::bad_request("invalid_path", message))
    }

    pub(super) fn from_query(query: &Query) -> Result<Self, ApiError> {
        Self::parse(query.get("path").unwrap_or_default())
    }
}

impl Deref for AbsolutePath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}
