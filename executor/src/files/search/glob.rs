//! Which files a search is for.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use towline_shared::{ApiError, Reason};

const MAX_LENGTH: usize = 1024;

pub(super) struct Glob {
    set: GlobSet,
    /// With a slash it matches the path below this directory, and without one the name.
    below: Option<PathBuf>,
    is_negated: bool,
}

impl Glob {
    pub(super) fn new(given: &str, root: &Path, ignore_case: bool) -> Result<Self, ApiError> {
        if given.len() > MAX_LENGTH {
            return Err(invalid(format_args!("it is over {MAX_LENGTH} bytes")));
        }
        let negated = given.strip_prefix('!');
        let text = negated.unwrap_or(given);
        let from_root = format!("{}/", root.to_string_lossy().trim_end_matches('/'));
        let mut starts = [&from_root, "./", "/"].into_iter();
        let relative = starts.find_map(|start| text.strip_prefix(start));
        let relative = match relative.unwrap_or(text) {
            directory if text.ends_with('/') => format!("{directory}**"),
            relative => relative.to_owned(),
        };
        let glob = GlobBuilder::new(&relative)
            .literal_separator(true)
            .empty_alternates(true)
            .case_insensitive(ignore_case)
            .build();
        let set = glob.and_then(|glob| GlobSetBuilder::new().add(glob).build());
        Ok(Self {
            set: set.map_err(|cause| invalid(format_args!("{given:?}: {}", cause.kind())))?,
            below: text.contains('/').then(|| root.to_owned()),
            is_negated: negated.is_some(),
        })
    }

    /// Any directory may hold a file that matches, so only a negated glob leaves one out.
    pub(super) fn admits(&self, path: &Path, is_directory: bool) -> bool {
        if is_directory && !self.is_negated {
            return true;
        }
        let part = match &self.below {
            Some(root) => path.strip_prefix(root).ok(),
            None => path.file_name().map(Path::new),
        };
        part.is_some_and(|part| self.set.is_match(part)) != self.is_negated
    }
}

fn invalid(cause: impl std::fmt::Display) -> ApiError {
    ApiError::new(Reason::InvalidPattern, format!("invalid glob: {cause}"))
}
