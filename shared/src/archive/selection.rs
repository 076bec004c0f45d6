//! Which of a directory's entries go into an archive or a manifest. Parents come before their content.

use std::collections::VecDeque;
use std::fs::{self, FileType, Metadata};
use std::io::{self, BufRead};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use walkdir::WalkDir;

use super::filter::Filter;
use super::manifest::{Kind, Records};
use crate::gitignore::{GIT, Rules};

const BLOCK: u64 = 512;

/// A path, and what is there or why that cannot be read.
type Step = (PathBuf, io::Result<Found>);

pub struct Selection {
    root: PathBuf,
    steps: Box<dyn Iterator<Item = Step> + Send>,
}

#[derive(Clone)]
pub(super) struct Found {
    pub(super) path: PathBuf,
    pub(super) kind: FileType,
    /// Only the root is followed if it is a link.
    pub(super) is_root: bool,
}

struct Tree {
    root: PathBuf,
    walk: walkdir::IntoIter,
    filter: Filter,
    /// Those of each directory from the root down to the latest entry.
    rules: Vec<Option<Rules>>,
}

struct Listed<R> {
    root: PathBuf,
    records: Records<R>,
    /// The name of a directory that has been given, as have its parents.
    entered: PathBuf,
    waiting: VecDeque<(PathBuf, Kind)>,
}

impl Selection {
    /// All that `filter` lets through. The error names a file of git's rules that cannot be used.
    pub fn tree(root: &Path, filter: &Filter) -> io::Result<Self> {
        let tree = Tree {
            root: root.to_owned(),
            walk: WalkDir::new(root).into_iter(),
            filter: filter.clone(),
            rules: vec![filter.gitignore.then(|| Rules::at(root)).transpose()?],
        };
        Ok(Self::of(root, tree))
    }

    /// What a plain manifest names. The directories that lead there come too, since writing in them
    /// needs their modes and moves their times.
    pub fn listed(root: &Path, manifest: impl BufRead + Send + 'static) -> Self {
        let listed = Listed {
            root: root.to_owned(),
            records: Records::new(manifest),
            entered: PathBuf::new(),
            waiting: [(PathBuf::new(), Kind::Directory)].into(),
        };
        Self::of(root, listed)
    }

    /// An estimate, for a progress bar.
    pub fn packed_size(self) -> u64 {
        let found = self.steps.filter_map(|(_, it)| it.ok()?.metadata().ok());
        let content = |it: Metadata| if it.is_file() { it.len() } else { 0 };
        found
            .map(|it| BLOCK + content(it).next_multiple_of(BLOCK))
            .sum()
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn name_of<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.root).unwrap_or(path)
    }

    pub(super) fn next(&mut self) -> Option<Step> {
        self.steps.next()
    }

    fn of(root: &Path, steps: impl Iterator<Item = Step> + Send + 'static) -> Self {
        let (root, steps) = (root.to_owned(), Box::new(steps));
        Self { root, steps }
    }
}

impl Found {
    pub(super) fn metadata(&self) -> io::Result<Metadata> {
        describe(&self.path, self.is_root)
    }
}

impl Tree {
    /// Whether an entry below the root is wanted. A directory whose rules cannot be read is an
    /// error, since any file in it may be one that they keep back.
    fn admit(&mut self, found: &Found, depth: usize) -> io::Result<bool> {
        self.rules.truncate(depth);
        let rules = self.rules.last().and_then(Option::as_ref);
        let name = found.path.strip_prefix(&self.root).unwrap_or(&found.path);
        if self.filter.leaves_out(name, found.kind.is_dir(), rules) {
            return Ok(false);
        }
        if found.kind.is_dir() {
            let last = name.file_name().unwrap_or_default();
            let inner = rules.filter(|_| last != GIT).map(|rules| rules.enter(last));
            self.rules.push(inner.transpose()?);
        }
        Ok(true)
    }
}

impl Iterator for Tree {
    type Item = Step;

    fn next(&mut self) -> Option<Step> {
        loop {
            let entry = match self.walk.next()? {
                Ok(entry) => entry,
                Err(error) => {
                    let path = error.path().unwrap_or(&self.root).to_owned();
                    return Some((
                        path,
                        Err(error.into_io_error().unwrap_or(Errno::LOOP.into())),
                    ));
                }
            };
            let (kind, depth) = (entry.file_type(), entry.depth());
            let (path, is_root) = (entry.into_path(), depth == 0);
            let found = Found {
                path,
                kind,
                is_root,
            };
            let verdict = match is_root || self.filter.is_empty() {
                true => Ok(true),
                false => self.admit(&found, depth),
            };
            if kind.is_dir() && !matches!(verdict, Ok(true)) {
                self.walk.skip_current_dir();
            }
            match verdict {
                Ok(true) => return Some((found.path.clone(), Ok(found))),
                Ok(false) => {}
                Err(cause) => return Some((found.path, Err(cause))),
            }
        }
    }
}

impl<R: BufRead> Listed<R> {
    /// Queues the next record, after those of its parents that are due. False at the end.
    fn read(&mut self) -> io::Result<bool> {
        let Some(record) = self.records.read()? else {
            return Ok(false);
        };
        let directory = match record.kind {
            Kind::Directory => record.name,
            _ => record.name.parent().unwrap_or(record.name),
        };
        while !directory.starts_with(&self.entered) {
            self.entered.pop();
        }
        for name in directory.iter().skip(self.entered.iter().count()) {
            self.entered.push(name);
            self.waiting
                .push_back((self.entered.clone(), Kind::Directory));
        }
        if record.kind != Kind::Directory {
            self.waiting
                .push_back((record.name.to_owned(), record.kind));
        }
        Ok(true)
    }
}

impl<R: BufRead> Iterator for Listed<R> {
    type Item = Step;

    fn next(&mut self) -> Option<Step> {
        while self.waiting.is_empty() {
            match self.read() {
                Ok(true) => {}
                Ok(false) => return None,
                Err(cause) => return Some((self.root.clone(), Err(cause))),
            }
        }
        let (name, kind) = self.waiting.pop_front()?;
        let is_root = name.as_os_str().is_empty();
        let path = if is_root {
            self.root.clone()
        } else {
            self.root.join(name)
        };
        let found = describe(&path, is_root).and_then(|metadata| match kind {
            Kind::Unreadable => Err(why_unreadable(&path)),
            _ => Ok(Found {
                path: path.clone(),
                kind: metadata.file_type(),
                is_root,
            }),
        });
        Some((path, found))
    }
}

fn describe(path: &Path, is_root: bool) -> io::Result<Metadata> {
    match is_root {
        true => fs::metadata(path),
        false => fs::symlink_metadata(path),
    }
}

/// A manifest has no place for the cause.
fn why_unreadable(path: &Path) -> io::Error {
    let tried = fs::read_dir(path).and_then(|_| Rules::at(path));
    tried
        .err()
        .unwrap_or_else(|| io::Error::other("it could not be listed"))
}
