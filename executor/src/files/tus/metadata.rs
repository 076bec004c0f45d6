//! `Upload-Metadata`: pairs of a key and a value in base64, with commas between.

use data_url::forgiving_base64;
use towline_shared::ApiError;

use crate::files::mode::Mode;
use crate::files::path::AbsolutePath;
use crate::files::terms::{Sha256, Terms};

pub(super) struct Wishes {
    pub(super) path: AbsolutePath,
    pub(super) terms: Terms,
}

impl Wishes {
    /// Other keys, such as the `filename` that clients add, are passed over.
    pub(super) fn parse(header: &str) -> Result<Self, ApiError> {
        let value = |key: &str| {
            let mut pairs = header
                .split(',')
                .filter_map(|pair| pair.trim().split_once(' '));
            let encoded = pairs
                .find(|(name, _)| name.eq_ignore_ascii_case(key))
                .unwrap_or_default()
                .1;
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
            ApiError::bad_request(error.reason(), format!("in Upload-Metadata, {error}"))
        })?;
        Ok(Self {
            path,
            terms: Terms::new(
                Mode::parse(&value("mode")?)?,
                Sha256::parse(&value("sha256")?)?,
            ),
        })
    }
}
