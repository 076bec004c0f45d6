//! Errors from the operating system, as answers.

use std::io::{self, ErrorKind};
use std::path::Path;

use http::StatusCode;
use rustix::io::Errno;
use towline_shared::ApiError;

/// Says what was being done, and to which path, when an operation failed.
pub(crate) trait OnPath<T> {
    /// A 500 with the cause as its `reason`.
    fn on(self, action: &str, path: &Path) -> Result<T, ApiError>;

    /// The same for a path that should exist: if it does not, 404.
    fn on_existing(self, action: &str, path: &Path) -> Result<T, ApiError>;
}

impl<T, E: Into<io::Error>> OnPath<T> for Result<T, E> {
    fn on(self, action: &str, path: &Path) -> Result<T, ApiError> {
        self.map_err(|error| {
            let error = error.into();
            let message = format!("cannot {action} {}: {error}", path.display());
            ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, reason(&error), message)
        })
    }

    fn on_existing(self, action: &str, path: &Path) -> Result<T, ApiError> {
        match self.map_err(Into::into) {
            Err(error) if is_missing(&error) => {
                let message = format!("path not found: {}", path.display());
                Err(ApiError::new(
                    StatusCode::NOT_FOUND,
                    "path_not_found",
                    message,
                ))
            }
            other => other.on(action, path),
        }
    }
}

/// Whether nothing is at the path, which is also so when a file stands where a parent should.
pub(crate) fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// The refusal of a device, a FIFO or a socket.
pub(super) fn special_file(path: &Path) -> ApiError {
    let message = format!("{} is a device, FIFO or socket", path.display());
    ApiError::bad_request("not_regular_file", message)
}

fn reason(error: &io::Error) -> &'static str {
    match Errno::from_io_error(error) {
        Some(Errno::ISDIR) => "is_directory",
        Some(Errno::NOTDIR) => "not_directory",
        Some(Errno::ACCESS | Errno::PERM) => "permission_denied",
        Some(Errno::NOSPC | Errno::DQUOT) => "no_space",
        Some(Errno::XDEV) => "cross_device",
        Some(Errno::ROFS) => "read_only",
        Some(Errno::EXIST) => "already_exists",
        Some(Errno::NOENT) => "no_such_file",
        Some(Errno::NAMETOOLONG) => "name_too_long",
        Some(Errno::LOOP) => "link_loop",
        Some(Errno::BUSY | Errno::TXTBSY) => "busy",
        Some(Errno::MFILE | Errno::NFILE) => "too_many_open_files",
        _ => "io_error",
    }
}
