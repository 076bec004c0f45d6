//! What an upload asks of its commit: a mode, a digest of the content, and the file's version.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA256};
use http::header::{IF_MATCH, IF_NONE_MATCH};
use http::{HeaderMap, HeaderName, StatusCode};
use towline_shared::{ApiError, Query};

use super::OnPath;
use super::item::etag;
use super::mode::Mode;

#[derive(Debug, Clone, Default)]
pub(super) struct Terms {
    pub(super) mode: Option<Mode>,
    pub(super) sha256: Option<Sha256>,
    /// Entity tags, or `*`.
    if_match: Option<Vec<String>>,
    if_none_match: Option<Vec<String>>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Sha256([u8; 32]);

impl Terms {
    pub(super) fn new(mode: Option<Mode>, sha256: Option<Sha256>) -> Self {
        Self {
            mode,
            sha256,
            ..Self::default()
        }
    }

    pub(super) fn of(query: &Query, headers: &HeaderMap) -> Result<Self, ApiError> {
        // A header that cannot be read matches nothing, and is never passed over.
        let tags = |name: HeaderName| {
            let lists = headers
                .get_all(&name)
                .into_iter()
                .map(|value| value.to_str().unwrap_or_default());
            let tags = lists
                .flat_map(|list| list.split(','))
                .map(|tag| tag.trim().trim_matches('"').to_owned());
            headers.contains_key(&name).then(|| tags.collect())
        };
        Ok(Self {
            mode: Mode::from_query(query)?,
            sha256: Sha256::parse(query.get("sha256").unwrap_or_default())?,
            if_match: tags(IF_MATCH),
            if_none_match: tags(IF_NONE_MATCH),
        })
    }

    pub(super) fn check_version(
        &self,
        path: &Path,
        current: Option<&Metadata>,
    ) -> Result<(), ApiError> {
        let names_current = |tags: &Vec<String>| {
            current.is_some_and(|file| {
                tags.iter()
                    .any(|tag| tag == "*" || tag == etag(file).trim_matches('"'))
            })
        };
        let cause = match (
            current,
            self.if_match.as_ref().map(names_current),
            self.if_none_match.as_ref().map(names_current),
        ) {
            (None, Some(false), _) => "does not exist",
            (_, Some(false), _) => "has changed since that ETag",
            (_, _, Some(true)) => "already exists",
            _ => return Ok(()),
        };
        Err(ApiError::new(
            StatusCode::PRECONDITION_FAILED,
            "precondition_failed",
            format!("{} {cause}", path.display()),
        ))
    }

    /// Reads the content back, so that the digest is of what is on the disk. Blocks.
    pub(super) fn check_content(&self, path: &Path, content: &File) -> Result<(), ApiError> {
        let Some(Sha256(expected)) = self.sha256 else {
            return Ok(());
        };
        let found = digest(content).on("read back", path)?;
        match found.as_ref() == expected {
            true => Ok(()),
            false => Err(ApiError::bad_request(
                "digest_mismatch",
                format!(
                    "the content's SHA-256 is {}, not {}",
                    hex::encode(found),
                    hex::encode(expected)
                ),
            )),
        }
    }
}

impl Sha256 {
    /// Empty means not given.
    pub(super) fn parse(text: &str) -> Result<Option<Self>, ApiError> {
        let mut bytes = [0; 32];
        match hex::decode_to_slice(text.trim(), &mut bytes) {
            Ok(()) => Ok(Some(Self(bytes))),
            Err(_) if text.is_empty() => Ok(None),
            Err(_) => Err(ApiError::invalid_parameter(
                "invalid sha256: expected 64 hex digits",
            )),
        }
    }
}

fn digest(file: &File) -> io::Result<aws_lc_rs::digest::Digest> {
    let (mut digest, mut buffer, mut position) = (Context::new(&SHA256), vec![0; 256 * 1024], 0);
    loop {
        match file.read_at(&mut buffer, position)? {
            0 => return Ok(digest.finish()),
            count => {
                digest.update(&buffer[..count]);
                position += count as u64;
            }
        }
    }
}
