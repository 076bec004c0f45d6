//! What a copy of a directory leaves out.

use std::path::Path;
use std::sync::Arc;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::gitignore::{GIT, Rules, escape_braces};
use crate::text::strip_bom;

/// The default leaves nothing out.
#[derive(Clone, Default)]
pub struct Filter {
    pub(super) gitignore: bool,
    exclude: Option<Arc<Gitignore>>,
}

impl Filter {
    /// `exclude` has a pattern on each line. The error names one that is not valid.
    pub fn new(gitignore: bool, exclude: &str) -> Result<Self, String> {
        let mut patterns = GitignoreBuilder::new(".");
        patterns.allow_unclosed_class(false);
        let exclude = String::from_utf8_lossy(strip_bom(exclude.as_bytes()));
        for line in exclude.lines() {
            let added = patterns.add_line(None, &as_in_a_file(line));
            added.map_err(|cause| format!("cannot exclude {line:?}: {cause}"))?;
        }
        let patterns = patterns.build().map_err(|cause| cause.to_string())?;
        let exclude = (!patterns.is_empty()).then(|| Arc::new(patterns));
        Ok(Self { gitignore, exclude })
    }

    pub fn is_empty(&self) -> bool {
        !self.gitignore && self.exclude.is_none()
    }

    /// `name` is relative to the root, and `rules` are those of its directory. As in git, the
    /// caller's patterns outrank them. Without them, it is what a copy's receiver can check.
    pub(super) fn leaves_out(
        &self,
        name: &Path,
        is_directory: bool,
        rules: Option<&Rules>,
    ) -> bool {
        let exclude = self.exclude.as_ref();
        match exclude.map_or(Match::None, |it| it.matched(name, is_directory)) {
            Match::Ignore(_) => true,
            Match::Whitelist(_) => false,
            Match::None => {
                let last = name.file_name().unwrap_or_default();
                // A file system may not tell the cases apart.
                (self.gitignore && last.eq_ignore_ascii_case(GIT))
                    || rules.is_some_and(|rules| rules.ignores(last, is_directory))
            }
        }
    }
}

/// In a file, `#a` would be a comment and `./a` would match nothing.
fn as_in_a_file(pattern: &str) -> String {
    let (sign, pattern) = pattern.split_at(pattern.starts_with('!').into());
    let escape = if pattern.starts_with('#') { "\\" } else { "" };
    let start = usize::from(pattern.starts_with("./"));
    [sign, escape, &escape_braces(&pattern[start..])].concat()
}
