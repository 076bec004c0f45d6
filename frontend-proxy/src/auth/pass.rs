//! Passes: E2B's access tokens and traffic tokens. A pass opens one sandbox with some of a token's
//! scopes, and ends when that token does.
//!
//! One is `PREFIX`, the ID of its signing key, its claims and their HMAC. That is no JWT, so no other
//! door takes it. It holds nothing random, so a node can make it again to check a signed URL.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::get_current_timestamp;
use serde::{Deserialize, Serialize};
use towline_shared::api::Scopes;
use towline_shared::{ApiError, InstanceId, Reason, Secret};

use super::token::key_for_heirs;
use super::trust::TokenLineage;
use super::verdict::Refusal;
use super::{Caller, Tokens};

pub(super) const PREFIX: &str = "towlinepass1_";

#[derive(Serialize, Deserialize)]
pub(super) struct PassClaims {
    pub(super) instance: InstanceId,
    template: String,
    pub(super) sub: String,
    pub(super) scope: String,
    pub(super) exp: u64,
    /// The IDs and the origin of its token's lineage. `None` if tokens were turned off.
    lineage: Option<(Vec<String>, i64)>,
}

/// A pass that has been checked.
pub(crate) struct Pass {
    pub(crate) caller: Arc<Caller>,
    pub(crate) instance: InstanceId,
    /// What its sandbox was created from.
    pub(crate) template: String,
}

impl Tokens {
    /// A pass without its signature, with those of the caller's scopes that are in `most`. The caller
    /// must be known to reach `instance`.
    pub(crate) fn unsigned_pass(
        &self,
        caller: &Caller,
        (instance, template): (InstanceId, &str),
        most: Scopes,
    ) -> Result<String, ApiError> {
        let claims = PassClaims {
            instance,
            template: template.to_owned(),
            sub: caller.tenant.clone(),
            scope: caller.scopes.intersection(most).to_string(),
            exp: caller.expires,
            lineage: caller
                .lineage
                .as_ref()
                .map(|it| (it.ids.clone(), it.origin)),
        };
        let json = serde_json::to_vec(&claims).map_err(ApiError::internal)?;
        let trust = self.trust.borrow().clone();
        let key = key_for_heirs(&trust, caller)?;
        Ok(format!("{}.{}", key.id, URL_SAFE_NO_PAD.encode(json)))
    }

    /// `None` if its signing key is not known.
    pub(crate) fn sign_pass(&self, unsigned: &str) -> Option<Secret> {
        let (key, _) = unsigned.split_once('.')?;
        let signature = self.trust.borrow().own_key(key)?.passes.derive(unsigned);
        let pass = format!("{PREFIX}{unsigned}.{}", signature.expose());
        Some(Secret::new(&pass))
    }

    pub(crate) async fn check_pass(&self, text: &str) -> Result<Pass, ApiError> {
        let invalid = || {
            let message =
                "invalid access token: it is not one that this frontend gave with a sandbox";
            ApiError::new(Reason::InvalidToken, message)
        };
        let parts = text.strip_prefix(PREFIX).and_then(|it| it.rsplit_once('.'));
        let (unsigned, _) = parts.ok_or_else(invalid)?;
        let (key, claims) = unsigned.split_once('.').ok_or_else(invalid)?;
        let is_known = || self.trust.borrow().own_key(key).is_some();
        if !is_known() && !Box::pin(self.refresher.catch_up(is_known)).await {
            return Err(Refusal::KeysUnavailable.into());
        }
        // By their digests, so that the time taken tells nothing of the right signature.
        let right = self.sign_pass(unsigned).ok_or_else(invalid)?;
        if right.fingerprint() != Secret::new(text).fingerprint() {
            return Err(invalid());
        }
        let json = URL_SAFE_NO_PAD.decode(claims).map_err(|_| invalid())?;
        let mut claims: PassClaims = serde_json::from_slice(&json).map_err(|_| invalid())?;
        let lineage = claims.lineage.take().map(|(ids, origin)| TokenLineage {
            key: key.to_owned(),
            ids,
            origin,
            trust: self.trust.subscribe(),
        });
        let upholds = |lineage| self.trust.borrow().upholds(&claims.sub, lineage);
        if !lineage.as_ref().is_none_or(upholds) {
            return Err(Refusal::Revoked.into());
        }
        if claims.exp <= get_current_timestamp() {
            return Err(Refusal::Expired.into());
        }
        Ok(Pass {
            caller: Arc::new(Caller::of_pass(&claims, lineage)),
            instance: claims.instance,
            template: claims.template,
        })
    }
}
