//! Errors from the operating system, as `ApiError`s.

use std::io::{self, ErrorKind};
use std::path::Path;

use rustix::io::Errno;
use towline_shared::{ApiError, Reason};

/// Says what was being done, and to which path, when an operation failed.
pub(crate) trait OnPath<T> {
    /// With the cause as its reason.
    fn on(self, action: &str, path: &Path) -> Result<T, ApiError>;

    /// The same for a path that should exist: if it does not, `path_not_found`.
    fn on_existing(self, action: &str, path: &Path) -> Result<T, ApiError>;
}

impl<T, E: Into<io::Error>> OnPath<T> for Result<T, E> {
    fn on(self, action: &str, path: &Path) -> Result<T, ApiError> {
        self.map_err(|error| {
            let error = error.into();
            let message = format!("cannot {action} {}: {error}", path.display());
            ApiError::new(reason(&error), message)
        })
    }

    fn on_existing(self, action: &str, path: &Path) -> Result<T, ApiError> {
        match self.map_err(Into::into) {
            Err(error) if is_missing(&error) => {
                let message = format!("path not found: {}", path.display());
                Err(ApiError::new(Reason::PathNotFound, message))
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
    ApiError::new(Reason::NotRegularFile, message)
}

fn reason(error: &io::Error) -> Reason {
    match Errno::from_io_error(error) {
        Some(Errno::ISDIR) => Reason::IsDirectory,
        Some(Errno::NOTDIR) => Reason::NotDirectory,
        Some(Errno::ACCESS | Errno::PERM) => Reason::PermissionDenied,
        Some(Errno::NOSPC | Errno::DQUOT) => Reason::NoSpace,
        Some(Errno::XDEV) => Reason::CrossDevice,
        Some(Errno::ROFS) => Reason::ReadOnly,
        Some(Errno::EXIST) => Reason::FileExists,
        Some(Errno::NOENT) => Reason::NoSuchFile,
        Some(Errno::NAMETOOLONG) => Reason::NameTooLong,
        Some(Errno::LOOP) => Reason::LinkLoop,
        Some(Errno::BUSY | Errno::TXTBSY) => Reason::Busy,
        Some(Errno::MFILE | Errno::NFILE) => Reason::TooManyOpenFiles,
        _ => Reason::IoError,
    }
}
