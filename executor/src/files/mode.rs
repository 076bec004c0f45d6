//! Permission bits in octal.

use std::fmt;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use towline_shared::{ApiError, Query, Reason};

/// The twelve bits that `chmod` sets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Mode(u32);

impl Mode {
    /// Three or four octal digits. Empty means not given.
    pub(super) fn parse(text: &str) -> Result<Option<Self>, ApiError> {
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

    pub(super) fn from_query(query: &Query) -> Result<Option<Self>, ApiError> {
        Self::parse(query.get("mode").unwrap_or_default())
    }

    /// From a file's `st_mode`.
    pub(super) fn of(raw: u32) -> Self {
        Self(raw & 0o7777)
    }

    /// Without set-user-ID, set-group-ID and sticky.
    pub(super) fn plain(self) -> Self {
        Self(self.0 & 0o777)
    }

    pub(super) fn bits(self) -> u32 {
        self.0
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

impl serde::Serialize for Mode {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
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
