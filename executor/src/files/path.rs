//! A path as callers give it.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use towline_shared::{ApiError, Reason};

use crate::accounts::Account;
use crate::users::User;

/// Absolute, and free of NUL bytes. There is no jail: the sandbox is the boundary.
#[derive(Debug, Clone)]
pub(crate) struct AbsolutePath(PathBuf, User);

impl AbsolutePath {
    /// For the thread's user. Blocks if a `~` has to be looked up in `/etc/passwd`.
    pub(crate) fn parse(text: &str) -> Result<Self, ApiError> {
        Self::new(text, User::current())
    }

    fn new(text: &str, user: User) -> Result<Self, ApiError> {
        let message = match text {
            "" => "path is missing or empty".to_owned(),
            _ if text.contains('\0') => format!("path holds a NUL byte: {text:?}"),
            _ => match expand_for(Path::new(text), &user) {
                Ok(path) if path.is_absolute() => return Ok(Self(path, user)),
                Ok(_) => format!("path must be absolute, or begin with ~: {text:?}"),
                Err(cause) => format!("path {text:?} cannot be expanded: {cause}"),
            },
        };
        Err(ApiError::new(Reason::InvalidPath, message))
    }

    /// The same for async code. It changes threads only for such a look-up.
    pub(crate) async fn resolve(text: &str, user: &User) -> Result<Self, ApiError> {
        let is_own_home = text == "~" || text.starts_with("~/");
        if !text.starts_with('~') || (is_own_home && home_variable(user).is_some()) {
            return Self::new(text, user.clone());
        }
        let text = text.to_owned();
        user.spawn_blocking(move || Self::parse(&text)).await?
    }

    /// Without `.`, `..` or a final slash. No link is looked at.
    pub(crate) fn normalized(self) -> Self {
        let mut path = PathBuf::new();
        for component in self.0.components() {
            match component {
                Component::ParentDir => _ = path.pop(),
                name => path.push(name),
            }
        }
        Self(path, self.1)
    }

    /// The user that asked for it.
    pub(crate) fn user(&self) -> User {
        self.1.clone()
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
    expand_for(path, &User::current())
}

fn expand_for(path: &Path, user: &User) -> io::Result<PathBuf> {
    let Some(text) = path.as_os_str().as_bytes().strip_prefix(b"~") else {
        return Ok(path.to_owned());
    };
    let slash = text.iter().position(|&byte| byte == b'/');
    let (name, rest) = text.split_at(slash.unwrap_or(text.len()));
    let mut home = match name {
        b"" => own_home(user)?,
        name => home_of(name)?,
    };
    // Pushing the rest keeps a final slash, which says that the path is a directory.
    if !rest.is_empty() {
        let slashes = rest.iter().take_while(|&&byte| byte == b'/').count();
        home.push(OsStr::from_bytes(&rest[slashes..]));
    }
    Ok(home)
}

fn home_variable(user: &User) -> Option<PathBuf> {
    let home = std::env::var_os("HOME").map(PathBuf::from);
    home.filter(|home| home.is_absolute() && user.inherits_variables())
}

fn own_home(user: &User) -> io::Result<PathBuf> {
    let listed = || Some(user.account()?.home.into());
    let home = home_variable(user).or_else(|| listed().filter(|home: &PathBuf| home.is_absolute()));
    home.ok_or_else(|| {
        let cause = format!(
            "neither HOME nor /etc/passwd gives user {} a home",
            user.id()
        );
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
