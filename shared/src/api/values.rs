//! Values that the requests and answers of several subjects hold.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::error::ApiError;
use super::reason::Reason;
use crate::units::parse_duration;

pub type Labels = BTreeMap<String, String>;

/// A path in the sandbox: absolute, or from `~`
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Option<String>")]
#[schemars(inline, !from, extend("pattern" = "^[/~][^\\x00]*$"))]
pub struct PathText(pub String);

/// Permissions, in octal
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Option<String>")]
#[schemars(inline, !from, extend("pattern" = "^[0-7]{3,4}$"))]
pub struct ModeText(pub String);

/// The twelve bits that `chmod` sets, in octal
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "ModeText")]
#[schemars(inline, !try_from, with = "ModeText")]
pub struct Mode(u32);

/// A number of seconds, or a duration such as `1h`.
#[derive(Debug, Clone, Copy)]
pub struct Ttl(pub Duration);

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Success {
    pub success: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Deleted {
    status: DeletedStatus,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum DeletedStatus {
    #[default]
    Deleted,
}

/// The schema of a `Timestamp`.
#[derive(JsonSchema)]
#[schemars(inline, description = "", extend("format" = "date-time"))]
pub(super) struct DateTime(#[allow(dead_code, reason = "only its schema is used")] String);

/// The schema of a file in a form.
#[derive(JsonSchema)]
#[schemars(inline, description = "", extend("format" = "binary"))]
pub struct FormFile(#[allow(dead_code, reason = "only its schema is used")] String);

/// A missing path is empty, so that it is refused with the reason of any other bad path.
impl From<Option<String>> for PathText {
    fn from(text: Option<String>) -> Self {
        Self(text.unwrap_or_default())
    }
}

impl From<&str> for PathText {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl From<Option<String>> for ModeText {
    fn from(text: Option<String>) -> Self {
        Self(text.unwrap_or_default())
    }
}

impl Mode {
    /// Three or four octal digits. Empty means not given.
    pub fn parse(text: &str) -> Result<Option<Self>, ApiError> {
        let octal = |bits, digit: char| Some(bits * 8 + digit.to_digit(8)?);
        let bits = match text.len() {
            0 => return Ok(None),
            3 | 4 => text.chars().try_fold(0, octal),
            _ => None,
        };
        bits.map(|bits| Some(Self(bits))).ok_or_else(|| {
            let message = format!("mode must be 3 or 4 octal digits, such as 644: {text:?}");
            ApiError::new(Reason::InvalidMode, message)
        })
    }

    /// From a file's `st_mode`.
    pub fn of(raw: u32) -> Self {
        Self(raw & 0o7777)
    }

    /// Without set-user-ID, set-group-ID and sticky.
    pub fn plain(self) -> Self {
        Self(self.0 & 0o777)
    }

    pub fn bits(self) -> u32 {
        self.0
    }
}

impl TryFrom<ModeText> for Mode {
    type Error = ApiError;

    fn try_from(text: ModeText) -> Result<Self, ApiError> {
        Self::parse(&text.0)?
            .ok_or_else(|| ApiError::new(Reason::InvalidMode, "mode is missing or empty"))
    }
}

impl From<Mode> for Permissions {
    fn from(mode: Mode) -> Self {
        Self::from_mode(mode.0)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04o}", self.0)
    }
}

impl Serialize for Mode {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Ttl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let duration = match Value::deserialize(deserializer)? {
            Value::String(text) => parse_duration(&text),
            number => parse_duration(&number.to_string()),
        };
        duration.map(Self).map_err(D::Error::custom)
    }
}

impl Serialize for Ttl {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.0.as_secs_f64())
    }
}

impl JsonSchema for Ttl {
    fn schema_name() -> Cow<'static, str> {
        "Ttl".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [{"type": "number", "exclusiveMinimum": 0}, {"type": "string", "examples": ["1h"]}]})
    }
}

pub(super) fn is_false(flag: &bool) -> bool {
    !flag
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn every_mode_round_trips() {
        for mode in (0..=0o7777).map(Mode) {
            assert_eq!(Mode::parse(&mode.to_string()).unwrap(), Some(mode));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn only_three_or_four_octal_digits_are_a_mode(text in "[0-9+ox ٧-]{1,5}") {
            let valid = matches!(text.len(), 3 | 4) && text.bytes().all(|b| (b'0'..=b'7').contains(&b));
            prop_assert_eq!(Mode::parse(&text).is_ok(), valid);
        }
    }
}
