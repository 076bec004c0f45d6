//! The files of a project, one at a time and in a listing's order. Everything here blocks.
//!
//! No link is followed, and neither `.git` nor a mount of `/proc` or `/sys` is entered. Devices, FIFOs
//! and sockets are passed over.

use std::collections::BinaryHeap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;
use towline_shared::atomic::{IGNORE_FILE, is_passing_name};
use towline_shared::gitignore::{GIT, Rules};

use super::os_error::is_missing;

/// The names of one directory that are held at once. One with more is read again for the next.
const PAGE: usize = if cfg!(test) { 8 } else { 64 * 1024 };

/// The `f_type` of procfs and of sysfs.
const KERNEL_FILE_SYSTEMS: [u32; 2] = [0x9fa0, 0x6265_6572];

pub(crate) struct Tree {
    /// From the root down to the directory in hand.
    open: Vec<Directory>,
    abandoned: CancellationToken,
}

pub(crate) enum Visit {
    File(PathBuf),
    Link(PathBuf),
    /// A directory, or a `.gitignore` whose rules are therefore not applied.
    Unreadable(PathBuf),
}

struct Directory {
    path: PathBuf,
    rules: Option<Rules>,
    page: std::vec::IntoIter<Entry>,
    /// The page's last name, if more follow.
    more_after: Option<OsString>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    name: OsString,
    kind: Kind,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    File,
    Link,
    Directory,
}

impl Tree {
    /// It ends early once it is `abandoned`.
    pub(crate) fn new(
        root: &Path,
        gitignore: bool,
        abandoned: CancellationToken,
    ) -> io::Result<Self> {
        let mut root = Directory::open(root.components().collect(), &abandoned)?;
        root.rules = gitignore.then(|| Rules::at(&root.path)).transpose()?;
        let open = vec![root];
        Ok(Self { open, abandoned })
    }

    /// `is_wanted` is given a path, and whether it is a directory's.
    pub(crate) fn next(&mut self, is_wanted: &dyn Fn(&Path, bool) -> bool) -> Option<Visit> {
        while !self.abandoned.is_cancelled() {
            let directory = self.open.last_mut()?;
            let Some(Entry { name, kind }) = directory.page.next() else {
                let more = directory.more_after.take();
                match more.map(|last| directory.read_after(&last, &self.abandoned)) {
                    Some(Ok(())) => {}
                    Some(Err(_)) => return Some(Visit::Unreadable(directory.path.clone())),
                    None => drop(self.open.pop()),
                }
                continue;
            };
            let (path, is_directory) = (directory.path.join(&name), kind == Kind::Directory);
            let ignores = |rules: &Rules| rules.ignores(&name, is_directory);
            if !is_wanted(&path, is_directory) || directory.rules.as_ref().is_some_and(ignores) {
                continue;
            }
            let visit = match kind {
                Kind::File => Some(Visit::File(path)),
                Kind::Link => Some(Visit::Link(path)),
                Kind::Directory => self.enter(&name, path).map(Visit::Unreadable),
            };
            if visit.is_some() {
                return visit;
            }
        }
        None
    }

    /// Returns what could not be read.
    fn enter(&mut self, name: &OsStr, path: PathBuf) -> Option<PathBuf> {
        if (name == "proc" || name == "sys") && is_of_the_kernel(&path) {
            return None;
        }
        let mut directory = match Directory::open(path.clone(), &self.abandoned) {
            Ok(directory) => directory,
            Err(error) => return (!is_missing(&error)).then_some(path),
        };
        let mut unreadable = None;
        directory.rules = self.open.last()?.rules.as_ref().map(|above| {
            above.enter(name).unwrap_or_else(|_| {
                unreadable = Some(path.join(IGNORE_FILE));
                above.inherit(name)
            })
        });
        self.open.push(directory);
        unreadable
    }
}

impl Directory {
    fn open(path: PathBuf, abandoned: &CancellationToken) -> io::Result<Self> {
        let mut directory = Self {
            path,
            rules: None,
            page: Default::default(),
            more_after: None,
        };
        directory.read_after(OsStr::new(""), abandoned)?;
        Ok(directory)
    }

    fn read_after(&mut self, last: &OsStr, abandoned: &CancellationToken) -> io::Result<()> {
        let (mut lowest, mut has_more) = (BinaryHeap::new(), false);
        for entry in fs::read_dir(&self.path)?.take_while(|_| !abandoned.is_cancelled()) {
            let entry = entry?;
            let name = entry.file_name();
            let kind = match entry.file_type() {
                _ if *name <= *last || name == GIT || is_passing_name(&name) => continue,
                Ok(kind) if kind.is_file() => Kind::File,
                Ok(kind) if kind.is_dir() => Kind::Directory,
                Ok(kind) if kind.is_symlink() => Kind::Link,
                _ => continue,
            };
            let entry = Entry { name, kind };
            has_more = lowest.len() == PAGE;
            if !has_more {
                lowest.push(entry);
            } else if let Some(mut highest) = lowest.peek_mut().filter(|it| entry < **it) {
                *highest = entry;
            }
        }
        self.more_after = lowest.peek().filter(|_| has_more).map(|it| it.name.clone());
        self.page = lowest.into_sorted_vec().into_iter();
        Ok(())
    }
}

/// Reading some of those files waits for ever, or takes what another program is waiting for.
fn is_of_the_kernel(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|found| KERNEL_FILE_SYSTEMS.contains(&(found.f_type as u32)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_of_several_pages_gives_each_file_once_and_in_order() {
        for count in [PAGE - 1, PAGE, PAGE + 1, 3 * PAGE] {
            let root = tempfile::tempdir().unwrap();
            let mut all = Vec::new();
            for n in 0..count {
                let path = root.path().join(n.to_string());
                all.push(if n % 3 == 0 { path.join("a") } else { path });
                fs::create_dir_all(all[n].parent().unwrap()).unwrap();
                fs::write(&all[n], "").unwrap();
            }
            all.sort();
            let mut tree = Tree::new(root.path(), false, CancellationToken::new()).unwrap();
            let mut visited = Vec::new();
            while let Some(Visit::File(path)) = tree.next(&|_, _| true) {
                visited.push(path);
            }
            assert_eq!(visited, all);
        }
    }
}
