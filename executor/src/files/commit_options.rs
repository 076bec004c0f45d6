//! What an upload asks of its commit: a mode, digests of the content, the file's version, and
//! whether the file itself is to be written.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use towline_shared::api::Mode;
use towline_shared::{ApiError, EntityTags, Reason};

use super::attributes::Attributes;
use super::digest::Digest;
use super::item::{etag, timestamp};

#[derive(Debug, Clone, Default)]
pub(crate) struct CommitOptions {
    pub(crate) mode: Option<Mode>,
    pub(crate) sha256: Option<Digest>,
    /// The content must have each of these too.
    pub(crate) other_digests: Vec<Digest>,
    /// Copy the content over an existing file, rather than rename it onto the file's name.
    pub(crate) in_place: bool,
    pub(crate) attributes: Option<Attributes>,
    /// Have watchers see a write to the file, which they would not for a link or a rename.
    pub(crate) shows_as_write: bool,
    pub(crate) if_match: Option<EntityTags>,
    pub(crate) if_none_match: Option<EntityTags>,
    pub(crate) if_unmodified_since: Option<SystemTime>,
}

impl CommitOptions {
    pub(super) fn check_version(
        &self,
        path: &Path,
        current: Option<&Metadata>,
    ) -> Result<(), ApiError> {
        let cause = match current {
            Some(file) => self.objection_to(file),
            None => self.if_match.as_ref().map(|_| "does not exist"),
        };
        cause.map_or(Ok(()), |cause| {
            Err(ApiError::new(
                Reason::PreconditionFailed,
                format!("{} {cause}", path.display()),
            ))
        })
    }

    /// An ETag is the more exact, so with `if_match` the date does not count.
    fn objection_to(&self, file: &Metadata) -> Option<&'static str> {
        let etag = etag(file);
        let seconds = timestamp(file.mtime()).as_second().max(0).unsigned_abs();
        let modified = UNIX_EPOCH + Duration::from_secs(seconds);
        match (
            &self.if_match,
            &self.if_unmodified_since,
            &self.if_none_match,
        ) {
            (Some(tags), ..) if !tags.match_strongly(Some(&etag)) => {
                Some("has changed since that ETag")
            }
            (None, Some(since), _) if modified > *since => Some("has changed since that date"),
            (.., Some(tags)) if tags.match_weakly(Some(&etag)) => Some("already exists"),
            _ => None,
        }
    }

    /// Blocks.
    pub(super) fn check_content(&self, path: &Path, content: &File) -> Result<(), ApiError> {
        let mut digests = self.sha256.iter().chain(&self.other_digests);
        digests.try_for_each(|digest| digest.check(path, content))
    }
}
