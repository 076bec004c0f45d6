//! The names of sessions' files, and their order in a listing.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use towline_shared::api::agent::SessionId;

/// The SHA-256 of a session's ID, since that may be any text. It is written in base64url.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::agent) struct Name(pub(super) [u8; 32]);

/// A session's place among the others. The greatest is the newest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::agent) struct Cursor {
    /// In nanoseconds since 1970.
    pub(super) modified: i64,
    pub(super) name: Name,
}

impl Name {
    pub(super) fn of(id: &SessionId) -> Self {
        let mut name = [0; 32];
        name.copy_from_slice(digest(&SHA256, id.as_str().as_bytes()).as_ref());
        Self(name)
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
        bytes.try_into().ok().map(Self)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_URL_SAFE_NO_PAD.encode(self.0))
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.modified, self.name)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let cursor = text.split_once('.').and_then(|(modified, name)| {
            let (modified, name) = (modified.parse().ok()?, Name::parse(name)?);
            Some(Self { modified, name })
        });
        cursor.ok_or("expected the previous page's next")
    }
}
