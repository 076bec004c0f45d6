//! The name of one sandbox in routes, tokens and the registry.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Secret;

/// A UUID, read in either letter case and written in lower case.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
#[schemars(inline, description = "")]
pub struct InstanceId(Uuid);

impl InstanceId {
    pub fn random() -> Self {
        Self(Uuid::new_v4())
    }

    /// The instance of an executor that joins with a join key. The executor picks its own secret, so
    /// a lost answer costs no second instance, and the ID follows from that, so it can pick no other's.
    pub fn of(secret: &Secret) -> Self {
        let hash = digest(&SHA256, format!("instance {}", secret.expose()).as_bytes());
        let bytes = hash.as_ref().first_chunk().expect("a digest has 32 bytes");
        Self(uuid::Builder::from_random_bytes(*bytes).into_uuid())
    }
}

impl FromStr for InstanceId {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
