//! The keys and revocations of one moment: all that checking a token needs.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::watch;

use super::Caller;
use super::jwks::PublicKey;
use super::signing::SigningKey;
use crate::registry::Revocations;

/// Tokens that are remembered once verified. When this fills up, it starts afresh.
const MAX_REMEMBERED: usize = 4096;

/// Replaced whole when a key or revocation changes, which also empties the cache of verified tokens.
#[derive(Default)]
pub(super) struct Trust {
    pub(super) own: Arc<Vec<SigningKey>>,
    pub(super) provided: Arc<Vec<PublicKey>>,
    pub(super) revoked: Arc<Revocations>,
    verified: RwLock<HashMap<String, Arc<Caller>>>,
}

/// A token's signing key and ancestors. Retiring the key or revoking an ancestor ends the token.
pub(super) struct TokenLineage {
    /// The ID of the key that signed it.
    pub(super) key: String,
    /// Its ancestors' IDs and its own, in lower case.
    pub(super) ids: Vec<String>,
    /// When its oldest ancestor was issued, in microseconds since 1970.
    pub(super) origin: i64,
    pub(super) trust: watch::Receiver<Arc<Trust>>,
}

impl Trust {
    /// The same, with no token remembered.
    pub(super) fn successor(&self) -> Self {
        Self {
            own: self.own.clone(),
            provided: self.provided.clone(),
            revoked: self.revoked.clone(),
            verified: RwLock::default(),
        }
    }

    pub(super) fn own_key(&self, id: &str) -> Option<&SigningKey> {
        self.own.iter().find(|key| key.id == id)
    }

    pub(super) fn upholds(&self, tenant: &str, token: &TokenLineage) -> bool {
        let has_key = self.own_key(&token.key).is_some()
            || self.provided.iter().any(|key| key.id == token.key);
        has_key && !self.revoked.cover(tenant, &token.ids, token.origin)
    }

    pub(super) fn recall(&self, token: &str) -> Option<Arc<Caller>> {
        self.verified.read().get(token).cloned()
    }

    pub(super) fn remember(&self, token: &str, caller: Arc<Caller>) {
        let mut verified = self.verified.write();
        if verified.len() >= MAX_REMEMBERED {
            verified.clear();
        }
        verified.insert(token.to_owned(), caller);
    }
}

impl TokenLineage {
    /// Returns once the token is revoked or its key is gone, even if that was before this call.
    pub(super) async fn withdrawn(&self, tenant: &str) {
        let mut trust = self.trust.clone();
        let _ = trust.wait_for(|trust| !trust.upholds(tenant, self)).await;
    }
}
