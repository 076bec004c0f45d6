//! One search, as its threads share it. Everything here blocks.
//!
//! They take turns at one walk, which deals the files out in numbered batches, and each searches its
//! batch alone. None waits for another's results, and the numbers put those in order afterwards.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use rustix::fs::OFlags;
use tokio_util::sync::CancellationToken;
use towline_shared::ApiError;
use towline_shared::api::search::{Match, Search};

use super::glob::Glob;
use super::lines::{Line, Lines, Sink};
use super::pattern::Pattern;
use super::results::Results;
use crate::files::open;
use crate::files::os_error::{OnPath, is_missing, special_file};
use crate::files::tree::{Tree, Visit};
use crate::memory::Spool;

/// Batches grow to this many files. The first are smaller, so that a few large files are shared too.
const MAX_BATCH: usize = 32;

pub(super) struct Job {
    pub(super) pattern: Option<Pattern>,
    glob: Option<Glob>,
    limit: usize,
    /// The files that are left, and the number of their next batch.
    files: Mutex<(Files, usize)>,
    /// The matches of the batches that are done, and the highest of their numbers.
    done: Mutex<(usize, usize)>,
    /// The batches after this one can add nothing to the answer.
    last_needed: AtomicUsize,
    abandoned: CancellationToken,
    /// The same, or nothing more is needed of the walk.
    enough: CancellationToken,
}

enum Files {
    One(Option<PathBuf>),
    Below(Tree),
}

/// A batch as it is searched.
struct Batch<'a> {
    job: &'a Job,
    number: usize,
    path: &'a Path,
    count: usize,
    results: &'a mut Results,
    /// Why the results could not be kept.
    failure: Option<io::Error>,
}

impl Job {
    pub(super) fn new(
        root: &Path,
        request: &Search,
        limit: usize,
        abandoned: CancellationToken,
    ) -> Result<Self, ApiError> {
        let pattern = request.pattern.as_deref();
        let pattern = pattern.map(|it| Pattern::new(it, request)).transpose()?;
        let found = fs::metadata(root).on_existing("search", root)?;
        let directory = root.parent().filter(|_| !found.is_dir()).unwrap_or(root);
        let glob = |text| Glob::new(text, directory, request.ignore_case);
        let glob = request.glob.as_deref().map(glob).transpose()?;
        let enough = abandoned.child_token();
        let files = if found.is_dir() {
            let tree = Tree::new(root, request.gitignore != Some(false), enough.clone());
            Files::Below(tree.on("search", root)?)
        } else if found.is_file() {
            open::existing(root, OFlags::RDONLY).on("search", root)?;
            let is_wanted = glob.as_ref().is_none_or(|glob| glob.admits(root, false));
            Files::One(is_wanted.then(|| root.to_owned()))
        } else {
            return Err(special_file(root));
        };
        Ok(Self {
            pattern,
            glob,
            limit,
            files: Mutex::new((files, 0)),
            done: Mutex::default(),
            last_needed: AtomicUsize::new(usize::MAX),
            abandoned,
            enough,
        })
    }

    /// Searches batches for as long as any is needed.
    pub(super) fn work(&self) -> Result<Results, ApiError> {
        let (mut lines, mut results) = (self.pattern.as_ref().map(Lines::new), Results::new());
        while let Some((number, visits)) = self.next_batch() {
            let mut batch = Batch {
                job: self,
                number,
                path: Path::new(""),
                count: 0,
                results: &mut results,
                failure: None,
            };
            for visit in &visits {
                batch.visit(visit, lines.as_mut());
            }
            if let Some(cause) = batch.failure {
                return Err(Spool::failure(cause));
            }
            let mut done = self.done.lock();
            *done = (done.0 + batch.count, done.1.max(number));
            if done.0 > self.limit {
                self.last_needed.fetch_min(done.1, Relaxed);
                self.enough.cancel();
            }
        }
        Ok(results)
    }

    fn next_batch(&self) -> Option<(usize, Vec<Visit>)> {
        let (files, number) = &mut *self.files.lock();
        *number += 1;
        let is_wanted = |path: &Path, is_directory| {
            (self.glob.as_ref()).is_none_or(|glob| glob.admits(path, is_directory))
        };
        let visits = std::iter::from_fn(|| match files {
            Files::One(path) => path.take().map(Visit::File),
            Files::Below(tree) => tree.next(&is_wanted),
        });
        let visits = Vec::from_iter(visits.take((1 + *number / 8).min(MAX_BATCH)));
        (!visits.is_empty()).then_some((*number, visits))
    }
}

impl<'a> Batch<'a> {
    fn visit(&mut self, visit: &'a Visit, lines: Option<&mut Lines>) {
        let (Visit::File(path) | Visit::Link(path) | Visit::Unreadable(path)) = visit;
        self.path = path;
        match (visit, lines) {
            _ if !self.wants_more() => {}
            (Visit::Unreadable(_), _) => self.results.add_unreadable(self.number, path),
            (_, None) => self.keep(None),
            (Visit::Link(_), _) => {}
            (Visit::File(_), Some(lines)) => {
                let file = open::existing(path, OFlags::RDONLY);
                let searched = file.and_then(|file| lines.search(file, self));
                if searched.is_err_and(|error| !is_missing(&error)) {
                    self.results.add_unreadable(self.number, path);
                }
            }
        }
    }

    fn keep(&mut self, line: Option<Line>) {
        let line = line.as_ref();
        let found = Match {
            path: self.path.to_string_lossy().into_owned(),
            line: line.map(|line| line.number),
            text: line.map(|line| String::from_utf8_lossy(line.text).into_owned()),
            text_truncated: line.is_some_and(|line| line.is_cut),
        };
        self.count += 1;
        self.failure = self.results.add(self.number, &found).err();
    }
}

impl Sink for Batch<'_> {
    fn add(&mut self, line: Line) {
        self.keep(Some(line));
    }

    /// One match past the limit shows that the answer is cut short.
    fn wants_more(&self) -> bool {
        self.count <= self.job.limit
            && self.number <= self.job.last_needed.load(Relaxed)
            && self.failure.is_none()
            && !self.job.abandoned.is_cancelled()
    }
}
