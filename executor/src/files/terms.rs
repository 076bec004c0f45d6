//! What an upload asks of its commit: a mode, digests of the content, the file's version, and
//! whether the file itself is to be written.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use headers::{HeaderMapExt, IfUnmodifiedSince};
use http::HeaderMap;
use http::header::{IF_MATCH, IF_NONE_MATCH};
use towline_shared::{ApiError, EntityTags, Query, Reason};

use super::digest::Digest;
use super::item::{etag, timestamp};
use super::mode::Mode;

#[derive(Debug, Clone, Default)]
pub(super) struct Terms {
    pub(super) mode: Option<Mode>,
    pub(super) sha256: Option<Digest>,
    /// From the headers, which speak of the body as a whole.
    pub(super) body_digests: Vec<Digest>,
    /// Copy the content over an existing file, rather than rename it onto the file's name.
    pub(super) in_place: bool,
    if_match: Option<EntityTags>,
    if_none_match: Option<EntityTags>,
    if_unmodified_since: Option<IfUnmodifiedSince>,
}

impl Terms {
    pub(super) fn new(mode: Option<Mode>, sha256: Option<Digest>, in_place: bool) -> Self {
        Self {
            mode,
            sha256,
            in_place,
            ..Self::default()
        }
    }

    pub(super) fn of(query: &Query, headers: &HeaderMap) -> Result<Self, ApiError> {
        Ok(Self {
            mode: Mode::from_query(query)?,
            sha256: Digest::parse_sha256(query.get("sha256").unwrap_or_default())?,
            body_digests: Digest::from_headers(headers)?,
            in_place: query.flag("in_place")?,
            if_match: EntityTags::of(headers, IF_MATCH),
            if_none_match: EntityTags::of(headers, IF_NONE_MATCH),
            if_unmodified_since: headers.typed_get(),
        })
    }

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

    /// An ETag is the more exact, so with `If-Match` the date does not count.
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
            (None, Some(since), _) if !since.precondition_passes(modified) => {
                Some("has changed since that date")
            }
            (.., Some(tags)) if tags.match_weakly(Some(&etag)) => Some("already exists"),
            _ => None,
        }
    }

    /// Blocks.
    pub(super) fn check_content(&self, path: &Path, content: &File) -> Result<(), ApiError> {
        let mut digests = self.sha256.iter().chain(&self.body_digests);
        digests.try_for_each(|digest| digest.check(path, content))
    }
}
