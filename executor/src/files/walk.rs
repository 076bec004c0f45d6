//! One page of a directory tree: depth first, with names in byte order.
//!
//! A page resumes from a name and not from a count, so an entry that stays put is listed exactly
//! once whatever comes and goes around it. Memory grows with the page, not with the directory.
//! Everything here blocks.

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rustix::fs::{CWD, Mode, OFlags, openat};
use rustix::io::{Errno, Result};
use tokio_util::sync::CancellationToken;

use super::item::{Found, describe};
use super::names;

pub(super) struct Bounds {
    pub(super) depth: usize,
    pub(super) items: usize,
    /// How many more names may be read or described. At 0, the page is not to be used.
    pub(super) steps: Cell<usize>,
    pub(super) abandoned: CancellationToken,
}

#[derive(Default)]
pub(super) struct Page {
    /// The directories among the items that could not be entered.
    pub(super) unreadable: Vec<String>,
    pub(super) next: Option<Cursor>,
}

/// The names from the root down to the last item of a page. As text it is base64url, since a name
/// need not be UTF-8.
#[derive(Debug, Clone, Default)]
pub(crate) struct Cursor(Vec<OsString>);

/// Hands each of the page's items to `add`, with its path.
pub(super) fn page(
    root: &Path,
    after: &Cursor,
    bounds: &Bounds,
    add: &mut dyn FnMut(Found, &Path),
) -> Result<Page> {
    let found = describe(CWD, root, root)?;
    let mut walk = Walk {
        bounds,
        add,
        count: 0,
        path: root.components().collect(),
        trail: Vec::new(),
        last: Cursor::default(),
        page: Page::default(),
    };
    if found.item.is_directory {
        walk.directory(&open(CWD, root, OFlags::empty())?, &after.0)?;
    } else {
        (walk.add)(found, root);
    }
    Ok(walk.page)
}

struct Walk<'a> {
    bounds: &'a Bounds,
    add: &'a mut dyn FnMut(Found, &Path),
    count: usize,
    /// The entry in hand, as a full path and as the names below the root.
    path: PathBuf,
    trail: Vec<OsString>,
    /// The item that filled the page.
    last: Cursor,
    page: Page,
}

impl Walk<'_> {
    /// Adds what comes after `after` in `directory` and below it, until the page is full.
    fn directory(&mut self, directory: &OwnedFd, after: &[OsString]) -> Result<()> {
        let mut floor = OsString::new();
        if let [name, below @ ..] = after {
            // If it cannot be entered, it is gone or an earlier page said so.
            let _ = self.at(name, |walk| walk.descend(directory, name, below));
            floor.clone_from(name);
        }
        // A second round is needed only if entries vanished from the first.
        while self.page.next.is_none() {
            // One more than fits, to learn whether more follow.
            let wanted = self.bounds.items - self.count + 1;
            let mut names = names::first(directory, &floor, wanted, || self.bounds.step())?;
            for name in &names {
                self.at(name, |walk| walk.entry(directory, name))?;
                if self.page.next.is_some() {
                    break;
                }
            }
            match (names.len() == wanted, names.pop()) {
                (true, Some(last)) => floor = last,
                _ => break,
            }
        }
        Ok(())
    }

    fn entry(&mut self, directory: &OwnedFd, name: &OsStr) -> Result<()> {
        self.bounds.step()?;
        let found = match describe(directory, name.as_ref(), &self.path) {
            Ok(found) => found,
            Err(error @ Errno::ACCESS) => return Err(error),
            // It vanished, or is the mount point of a file system that has died.
            Err(_) => return Ok(()),
        };
        if self.count == self.bounds.items {
            self.page.next = Some(self.last.clone());
            return Ok(());
        }
        let item = &found.item;
        let subdirectory =
            (item.is_directory && item.link_target.is_none()).then(|| item.path.clone());
        (self.add)(found, &self.path);
        self.count += 1;
        if self.count == self.bounds.items {
            self.last = Cursor(self.trail.clone());
        }
        if let Some(path) = subdirectory {
            match self.descend(directory, name, &[]) {
                Ok(()) | Err(Errno::NOENT | Errno::NOTDIR) => {}
                Err(_) => self.page.unreadable.push(path),
            }
        }
        Ok(())
    }

    fn descend(&mut self, parent: &OwnedFd, name: &OsStr, after: &[OsString]) -> Result<()> {
        if self.trail.len() >= self.bounds.depth {
            return Ok(());
        }
        self.directory(&open(parent, name.as_ref(), OFlags::NOFOLLOW)?, after)
    }

    /// Runs `visit` with `name` as the entry in hand.
    fn at(&mut self, name: &OsStr, visit: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.path.push(name);
        self.trail.push(name.to_owned());
        let result = visit(self);
        self.trail.pop();
        self.path.pop();
        result
    }
}

impl Bounds {
    fn step(&self) -> Result<()> {
        self.steps.update(|steps| steps.saturating_sub(1));
        match self.steps.get() == 0 || self.abandoned.is_cancelled() {
            true => Err(Errno::CANCELED),
            false => Ok(()),
        }
    }
}

fn open(parent: impl AsFd, name: &Path, flags: OFlags) -> Result<OwnedFd> {
    let flags = flags | OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    openat(parent, name, flags, Mode::empty())
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(self.0.join("/".as_ref()).as_bytes()))
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        const INVALID: &str = "expected the `next` of the page before";
        let bytes = URL_SAFE_NO_PAD.decode(text).map_err(|_| INVALID)?;
        let names = bytes.split(|&byte| byte == b'/').map(|name| match name {
            b"" | b"." | b".." => Err(INVALID),
            name => Ok(OsStr::from_bytes(name).to_owned()),
        });
        names.collect::<std::result::Result<_, _>>().map(Self)
    }
}

#[cfg(test)]
mod tests;
