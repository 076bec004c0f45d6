//! A path as callers give it.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tokio::task::spawn_blocking;
use towline_shared::{ApiError, Reason};

use crate::accounts::Account;

/// Absolute, and free of NUL bytes. There is no jail: the sandbox is the boundary.
#[derive(Debug, Clone)]
pub(crate) struct AbsolutePath(PathBuf);

impl AbsolutePath {
    /// Blocks if a `~` has to be looked up in `/etc/passwd`.
    pub(super) fn parse(text: &str) -> Result<Self, ApiError> {
        let message = match text {
            "" => "path is missing or empty".to_owned(),
            _ if text.contains('\0') => format!("path holds a NUL byte: {text:?}"),
            _ => match expand_home(Path::new(text)) {
                Ok(path) if path.is_absolute() => return Ok(Self(path)),
                Ok(_) => format!("path must be absolute, or begin with ~: {text:?}"),
                Err(cause) => format!("path {text:?} cannot be expanded: {cause}"),
            },
        };
        Err(ApiError::new(Reason::InvalidPath, message))
    }

    /// The same for async code. It changes threads only for such a look-up.
    pub(crate) async fn resolve(text: &str) -> Result<Self, ApiError> {
        let is_own_home = text == "~" || text.starts_with("~/");
        if !text.starts_with('~') || (is_own_home && home_variable().is_some()) {
            return Self::parse(text);
        }
        let text = text.to_owned();
        spawn_blocking(move || Self::parse(&text)).await?
    }
}

impl Deref for AbsolutePath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

/// Replaces a leading `~` or `~name` with that user's home, as a shell does. Any other path, such
/// as `./~`, comes back as it is. A home that is not known is an error, never a folder called `~`.
pub(crate) fn expand_home(path: &Path) -> io::Result<PathBuf> {
    let Some(text) = path.as_os_str().as_bytes().strip_prefix(b"~") else {
        return Ok(path.to_owned());
    };
    let slash = text.iter().position(|&byte| byte == b'/');
    let (name, rest) = text.split_at(slash.unwrap_or(text.len()));
    let mut home = match name {
        b"" => own_home()?,
        name => home_of(name)?,
    };
    // Pushing the rest keeps a final slash, which says that the path is a directory.
    if !rest.is_empty() {
        let slashes = rest.iter().take_while(|&&byte| byte == b'/').count();
        home.push(OsStr::from_bytes(&rest[slashes..]));
    }
    Ok(home)
}

fn home_variable() -> Option<PathBuf> {
    let home = std::env::var_os("HOME").map(PathBuf::from);
    home.filter(|home| home.is_absolute())
}

fn own_home() -> io::Result<PathBuf> {
    let id = rustix::process::geteuid().as_raw();
    let listed = || Some(Account::find(|account| account.id == id).ok()??.home.into());
    let home = home_variable().or_else(|| listed().filter(|home: &PathBuf| home.is_absolute()));
    home.ok_or_else(|| {
        let cause = format!("neither HOME nor /etc/passwd gives user {id} a home");
        io::Error::new(ErrorKind::NotFound, cause)
    })
}

fn home_of(name: &[u8]) -> io::Result<PathBuf> {
    let account = Account::find(|account| account.name.as_bytes() == name)?;
    let home = account.map(|account| PathBuf::from(account.home));
    home.filter(|home| home.is_absolute()).ok_or_else(|| {
        let name = String::from_utf8_lossy(name);
        let cause = format!("/etc/passwd has no home for a user called {name:?}");
        io::Error::new(ErrorKind::NotFound, cause)
    })
}

/// Whether it is only `~` or `~name`, which may be meant as the name of a file.
pub(super) fn is_a_home(text: &str) -> bool {
    text.starts_with('~') && Path::new(text).components().count() == 1
}
