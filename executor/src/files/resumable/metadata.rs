//! Where a resumable upload goes, as its record keeps it. The format is that of tus's
//! `Upload-Metadata`: pairs of a key and a value in base64, with commas between.

use data_url::forgiving_base64;
use towline_shared::api::Mode;
use towline_shared::{ApiError, parse_flag};

use crate::files::commit_options::CommitOptions;
use crate::files::digest::Digest;
use crate::files::path::AbsolutePath;

pub(in crate::files) struct Destination {
    pub(in crate::files) path: AbsolutePath,
    pub(super) options: CommitOptions,
}

impl Destination {
    /// Other keys, such as the `filename` that clients add, are passed over.
    pub(in crate::files) fn parse(metadata: &str) -> Result<Self, ApiError> {
        let value = |key: &str| {
            let encoded = find(metadata, key).unwrap_or_default();
            let text = forgiving_base64::decode_to_vec(encoded.as_bytes())
                .ok()
                .and_then(|bytes| String::from_utf8(bytes).ok());
            text.ok_or_else(|| {
                ApiError::invalid_parameter(format!(
                    "invalid Upload-Metadata: {key} is not UTF-8 in base64"
                ))
            })
        };
        let path = AbsolutePath::parse(&value("path")?).map_err(|error| {
            ApiError::new(error.reason(), format!("in Upload-Metadata, {error}"))
        })?;
        let in_place =
            find(metadata, "in_place").is_some() && parse_flag("in_place", &value("in_place")?)?;
        Ok(Self {
            path,
            options: CommitOptions {
                mode: Mode::parse(&value("mode")?)?,
                sha256: Digest::parse_sha256(&value("sha256")?)?,
                in_place,
                ..CommitOptions::default()
            },
        })
    }
}

/// The value of `key`, still encoded. A key may come without one.
fn find<'a>(metadata: &'a str, key: &str) -> Option<&'a str> {
    metadata.split(',').map(str::trim).find_map(|pair| {
        let (name, value) = pair.split_once(' ').unwrap_or((pair, ""));
        name.eq_ignore_ascii_case(key).then_some(value)
    })
}
