//! The fields that several of the frontend's own routes take.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::body::Body;
use jiff::Timestamp;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use towline_shared::limits::MB;
use towline_shared::units::parse_duration;
use towline_shared::{ApiError, body};

use crate::registry::{self, MAX_TEXT};

const MAX_LABELS: usize = 64;

/// A number of seconds, or a duration such as `1h`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Ttl(pub(super) Duration);

/// A JSON body. An empty one is an empty object.
pub(super) async fn read<T: DeserializeOwned>(body: Body) -> Result<T, ApiError> {
    match body::read(body, MB).await?.trim_ascii() {
        [] => body::parse_json(b"{}"),
        json => body::parse_json(json),
    }
}

impl Ttl {
    pub(super) fn end(self) -> Timestamp {
        registry::as_stored(Timestamp::now() + self.0)
    }
}

impl std::str::FromStr for Ttl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_duration(text).map(Self)
    }
}

impl<'de> Deserialize<'de> for Ttl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        value
            .as_str()
            .map_or_else(|| value.to_string().parse(), str::parse)
            .map_err(D::Error::custom)
    }
}

pub(super) fn check_labels(labels: &BTreeMap<String, String>) -> Result<(), ApiError> {
    if labels.len() > MAX_LABELS {
        return Err(ApiError::invalid_field(format!(
            "labels has more than {MAX_LABELS} entries"
        )));
    }
    for (key, value) in labels {
        check_text("a key in labels", key)?;
        check_text("a value in labels", value)?;
        if key.is_empty() || key.contains('=') {
            return Err(ApiError::invalid_field(format!(
                "a key in labels is empty or holds `=`: {key:?}"
            )));
        }
    }
    Ok(())
}

pub(super) fn check_text(field: &str, text: &str) -> Result<(), ApiError> {
    if text.len() > MAX_TEXT {
        return Err(ApiError::invalid_field(format!(
            "{field} is longer than {MAX_TEXT} bytes"
        )));
    }
    if text.contains(char::is_control) {
        return Err(ApiError::invalid_field(format!(
            "{field} holds a control character: {text:?}"
        )));
    }
    Ok(())
}
