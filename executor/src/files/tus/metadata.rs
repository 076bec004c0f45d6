//! `Upload-Metadata`: pairs of a key and a value in base64, with commas between.

use data_url::forgiving_base64;
use towline_shared::{ApiError, parse_flag};

use crate::files::digest::Digest;
use crate::files::mode::Mode;
use crate::files::path::AbsolutePath;
use crate::files::terms::Terms;

pub(super) struct Wishes {
    pub(super) path: AbsolutePath,
    pub(super) terms: Terms,
}

impl Wishes {
    /// Other keys, such as the `filename` that clients add, are passed over.
    pub(super) fn parse(header: &str) -> Result<Self, ApiError> {
        let value = |key: &str| {
            let encoded = find(header, key).unwrap_or_default();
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
            find(header, "in_place").is_some() && parse_flag("in_place", &value("in_place")?)?;
        Ok(Self {
            path,
            terms: Terms::new(
                Mode::parse(&value("mode")?)?,
                Digest::parse_sha256(&value("sha256")?)?,
                in_place,
            ),
        })
    }
}

/// The value of `key`, still encoded. A key may come without one.
fn find<'a>(header: &'a str, key: &str) -> Option<&'a str> {
    header.split(',').map(str::trim).find_map(|pair| {
        let (name, value) = pair.split_once(' ').unwrap_or((pair, ""));
        name.eq_ignore_ascii_case(key).then_some(value)
    })
}
