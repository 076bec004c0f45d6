//! What git ignores, for search, a turn's changes and copies. Everything here blocks.
//!
//! No repository is needed, since a project is often copied without one. Git's index is not read, so
//! a file that is tracked in spite of a rule counts as ignored.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder, gitconfig_excludes_path};

use crate::atomic::IGNORE_FILE;
use crate::text::strip_bom;
use crate::units::show_size;

/// A repository's own folder, or the file that points to it. [`Rules`] say nothing of it.
pub const GIT: &str = ".git";

/// Compiled, rules take up to a hundred times their size.
const MAX_FILE_SIZE: u64 = 256 * 1024;

/// The rules for the entries of one directory. An error names the file of rules that cannot be used.
#[derive(Clone)]
pub struct Rules {
    /// Without links.
    directory: PathBuf,
    nearest: Option<Arc<Level>>,
}

/// One file of rules. It overrules those above it.
struct Level {
    patterns: Gitignore,
    above: Option<Arc<Level>>,
}

impl Rules {
    /// For the root of a walk. Rules from above it count, unless they ignore the root itself: whoever
    /// names such a directory wants what is in it.
    pub fn at(root: &Path) -> io::Result<Self> {
        let root = root.canonicalize()?;
        let top = root.ancestors().find(|path| is_repository(path));
        let top = top.unwrap_or(Path::new("/"));
        let mut rules = Self::read(top.to_owned(), None)?;
        for name in root.iter().skip(top.iter().count()) {
            if rules.ignores(name, true) {
                rules.nearest = None;
            }
            rules = rules.enter(name)?;
        }
        Ok(rules)
    }

    /// For the subdirectory `name`.
    pub fn enter(&self, name: &OsStr) -> io::Result<Self> {
        Self::read(self.directory.join(name), self.nearest.clone())
    }

    /// For the subdirectory `name`, as if it had no rules of its own.
    pub fn inherit(&self, name: &OsStr) -> Self {
        Self {
            directory: self.directory.join(name),
            nearest: self.nearest.clone(),
        }
    }

    /// A link is no directory, wherever it leads.
    pub fn ignores(&self, name: &OsStr, is_directory: bool) -> bool {
        let Some(nearest) = self.nearest.as_deref() else {
            return false;
        };
        let path = self.directory.join(name);
        std::iter::successors(Some(nearest), |level| level.above.as_deref())
            .map(|level| level.patterns.matched(&path, is_directory))
            .find(|verdict| !verdict.is_none())
            .is_some_and(|verdict| verdict.is_ignore())
    }

    fn read(directory: PathBuf, nearest: Option<Arc<Level>>) -> io::Result<Self> {
        let mut rules = Self { directory, nearest };
        if is_repository(&rules.directory) {
            rules.nearest = None;
            // These two may well be another user's.
            if let Some(global) = gitconfig_excludes_path() {
                let _ = rules.add(&global);
            }
            let _ = rules.add(&common_directory(&rules.directory).join("info/exclude"));
        }
        let file = rules.directory.join(IGNORE_FILE);
        rules.add(&file).map_err(|cause| {
            io::Error::new(cause.kind(), format!("{}: {cause}", file.display()))
        })?;
        Ok(rules)
    }

    fn add(&mut self, file: &Path) -> io::Result<()> {
        let Some(text) = read_text(file)? else {
            return Ok(());
        };
        let mut patterns = GitignoreBuilder::new(&self.directory);
        patterns.allow_unclosed_class(false);
        for line in text.lines() {
            // To git, a pattern that is not valid matches nothing.
            let _ = patterns.add_line(None, &escape_braces(line));
        }
        self.nearest = Some(Arc::new(Level {
            patterns: patterns.build().map_err(io::Error::other)?,
            above: self.nearest.take(),
        }));
        Ok(())
    }
}

fn is_repository(directory: &Path) -> bool {
    directory.join(GIT).exists()
}

/// In a linked worktree or a submodule, `.git` is a file that leads to it.
fn common_directory(top: &Path) -> PathBuf {
    let follow = |directory: &Path, file: &str, prefix: &str| {
        let text = read_text(&directory.join(file)).ok()??;
        Some(directory.join(text.strip_prefix(prefix)?.trim_end()))
    };
    let own = follow(top, GIT, "gitdir: ").unwrap_or_else(|| top.join(GIT));
    follow(&own, "commondir", "").unwrap_or(own)
}

/// `None` unless it is a regular file. A FIFO would never end.
fn read_text(file: &Path) -> io::Result<Option<String>> {
    let Some(found) = fs::metadata(file).ok().filter(fs::Metadata::is_file) else {
        return Ok(None);
    };
    if found.len() > MAX_FILE_SIZE {
        let cause = format!("it is over the limit of {}", show_size(MAX_FILE_SIZE));
        return Err(io::Error::new(ErrorKind::FileTooLarge, cause));
    }
    let bytes = fs::read(file)?;
    Ok(Some(
        String::from_utf8_lossy(strip_bom(&bytes)).into_owned(),
    ))
}

/// The library takes `{a,b}` for a choice, and git does not.
pub(crate) fn escape_braces(line: &str) -> String {
    let (mut escaped, mut is_escaped) = (String::new(), false);
    for character in line.chars() {
        if matches!(character, '{' | '}') && !is_escaped {
            escaped.push('\\');
        }
        escaped.push(character);
        is_escaped = character == '\\' && !is_escaped;
    }
    escaped
}
