//! Signing, checking and revoking tokens. A check reads only memory.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use jsonwebtoken::{Algorithm, get_current_timestamp};
use tokio::sync::{Mutex, watch};
use towline_shared::ApiError;
use towline_shared::api::keys::Token;

use super::claims::{self, Claims, MICROSECONDS};
use super::provider::Provider;
use super::refresh::Refresher;
use super::signing::{self, SigningKey};
use super::trust::{TokenLineage, Trust};
use super::verdict::{FOREIGN, Issuer, Refusal};
use super::{Caller, Grant, Narrowing, Settings};
use crate::registry::{Maker, News, PreviewRecord, Registry};

/// The least time between two readings of the registry that unknown keys cause.
const REGISTRY_GAP: Duration = Duration::from_millis(250);

pub(crate) struct Tokens {
    registry: Registry,
    pub(super) trust: watch::Sender<Arc<Trust>>,
    /// Held while the registry is read, so that an older result cannot replace a newer one.
    reading: Mutex<()>,
    pub(super) refresher: Refresher,
    provider: Option<Provider>,
}

impl Tokens {
    pub(crate) async fn load(registry: &Registry, settings: &Settings) -> anyhow::Result<Self> {
        SigningKey::provide(registry).await?;
        let tokens = Self {
            registry: registry.clone(),
            trust: watch::Sender::default(),
            reading: Mutex::default(),
            refresher: Refresher::new(settings.token_refresh, REGISTRY_GAP),
            provider: Provider::of(settings).await?,
        };
        tokens.refresh().await?;
        Ok(tokens)
    }

    /// Signs with the registry's newest key, where no frontend need be running.
    pub(crate) async fn sign_in(registry: &Registry, grant: &Grant) -> anyhow::Result<String> {
        SigningKey::provide(registry).await?;
        sign_with_newest(&SigningKey::all(registry).await?, grant)
    }

    pub(crate) fn sign(&self, grant: &Grant) -> anyhow::Result<String> {
        sign_with_newest(&self.trust.borrow().own, grant)
    }

    /// Rereads the signing keys and the revocations. Streams whose tokens no longer hold end.
    pub(crate) async fn refresh(&self) -> Result<(), ApiError> {
        let _reading = self.reading.lock().await;
        let known = self.trust.borrow().clone();
        let keys = SigningKey::all(&self.registry).await;
        let keys = keys.map_err(|error| {
            tracing::error!("cannot read the signing keys: {error:#}");
            Refusal::KeysUnavailable
        })?;
        let revoked = self.registry.revocations_after(&known.revoked).await?;
        let same_keys = keys
            .iter()
            .map(|key| &key.id)
            .eq(known.own.iter().map(|key| &key.id));
        if revoked.is_some() || !same_keys {
            self.change(|trust| {
                trust.own = Arc::new(keys);
                trust.revoked = revoked.map_or_else(|| known.revoked.clone(), Arc::new);
            });
        }
        Ok(())
    }

    /// Keeps keys and revocations fresh. A token of an unknown key waits for this.
    pub(crate) async fn upkeep(&self) -> Infallible {
        let refresh = || async { Ok(self.refresh().await?) };
        let own = self
            .refresher
            .run("the signing keys and revocations", refresh);
        let Some(provider) = &self.provider else {
            return own.await;
        };
        let fetch = || async {
            let keys = provider.source.read().await?;
            let known = self.trust.borrow().provided.clone();
            if !keys
                .iter()
                .map(|key| &key.id)
                .eq(known.iter().map(|key| &key.id))
            {
                tracing::info!(count = keys.len(), "read the identity provider's keys");
                self.change(|trust| trust.provided = Arc::new(keys));
            }
            Ok(())
        };
        tokio::join!(
            own,
            provider
                .refresher
                .run("the identity provider's keys", fetch)
        )
        .0
    }

    /// The caller must be known to reach `wish.instance`.
    pub(crate) fn mint(&self, caller: &Caller, wish: Narrowing) -> Result<Token, ApiError> {
        let claims = Claims::minted_by(caller, wish)?;
        let trust = self.trust.borrow().clone();
        let key = key_for_heirs(&trust, caller)?;
        Ok(Token {
            token: key.sign(&claims).map_err(ApiError::internal)?,
            expires_at: Timestamp::from_second(claims.exp as i64).map_err(ApiError::internal)?,
            jti: claims.jti.unwrap_or_default(),
        })
    }

    /// For what may outlive the caller's token, but must end when that is revoked.
    pub(crate) fn maker(&self, caller: &Caller) -> Result<Maker, ApiError> {
        let (trust, lineage) = (self.trust.borrow().clone(), caller.lineage.as_ref());
        let key = key_for_heirs(&trust, caller)?;
        Ok(Maker {
            tenant: caller.tenant.clone(),
            signing_key: lineage.map(|_| key.id.clone()),
            token_ids: lineage.map(|it| it.ids.clone()).unwrap_or_default(),
            token_origin: lineage.map_or(0, |it| it.origin),
        })
    }

    /// `None` if the token that made the preview has been revoked.
    pub(crate) fn visitor(&self, preview: &PreviewRecord) -> Option<Caller> {
        let maker = &preview.maker;
        let lineage = maker.signing_key.clone().map(|key| TokenLineage {
            key,
            ids: maker.token_ids.clone(),
            origin: maker.token_origin,
            trust: self.trust.subscribe(),
        });
        let upholds = |lineage| self.trust.borrow().upholds(&maker.tenant, lineage);
        let is_good = lineage.as_ref().is_none_or(upholds);
        is_good.then(|| Caller::of_preview(preview, lineage))
    }

    /// Without a `tenant`, it revokes the token of any tenant.
    pub(crate) async fn revoke(&self, tenant: Option<&str>, id: &str) -> Result<(), ApiError> {
        let id = id.to_lowercase();
        self.registry
            .revoke_token(tenant, &id, claims::expiry_in(&id))
            .await?;
        self.spread().await
    }

    pub(crate) async fn revoke_before(
        &self,
        tenant: &str,
        time: Timestamp,
    ) -> Result<(), ApiError> {
        self.registry
            .revoke_tokens_before(tenant, time.as_microsecond())
            .await?;
        self.spread().await
    }

    /// Makes a revocation hold here, and on the other nodes of a cluster.
    async fn spread(&self) -> Result<(), ApiError> {
        self.registry.announce(&News::Access).await;
        self.refresh().await
    }

    /// Checks against the keys in memory, without waiting.
    pub(super) fn check(&self, token: &str) -> Result<Arc<Caller>, Refusal> {
        let remembered = self.trust.borrow().recall(token);
        let caller = remembered.map_or_else(|| self.check_and_remember(token), Ok)?;
        if caller.expires <= get_current_timestamp() {
            return Err(Refusal::Expired);
        }
        Ok(caller)
    }

    /// As [`check`](Self::check), but a key that is not known is first looked for.
    pub(super) async fn verify(&self, token: &str) -> Result<Arc<Caller>, Refusal> {
        let verdict = self.check(token);
        let refresher = match (&verdict, &self.provider) {
            (Err(Refusal::UnknownKey(Issuer::Frontend)), _) => &self.refresher,
            (Err(Refusal::UnknownKey(Issuer::Provider)), Some(provider)) => &provider.refresher,
            _ => return verdict,
        };
        let is_known = || !matches!(self.check(token), Err(Refusal::UnknownKey(_)));
        let were_read = refresher.catch_up(is_known).await;
        match self.check(token) {
            Err(Refusal::UnknownKey(_)) if !were_read => Err(Refusal::KeysUnavailable),
            verdict => verdict,
        }
    }

    fn check_and_remember(&self, token: &str) -> Result<Arc<Caller>, Refusal> {
        let trust = self.trust.borrow().clone();
        let header = jsonwebtoken::decode_header(token)?;
        // Secrets and public keys are kept apart, so no header can pass one off as the other.
        let (mut claims, key) = match (header.alg, &header.kid, &self.provider) {
            (Algorithm::HS256, Some(id), _) if id.len() == signing::ID_LENGTH => {
                let key = trust
                    .own_key(id)
                    .ok_or(Refusal::UnknownKey(Issuer::Frontend))?;
                (key.open(token)?, &key.id)
            }
            (Algorithm::HS256, ..) | (.., None) => return Err(Refusal::Invalid(FOREIGN)),
            (.., Some(provider)) => provider.open(token, &header, &trust.provided)?,
        };
        let mut ids = std::mem::take(&mut claims.ancestors);
        ids.extend(claims.jti.as_deref().map(str::to_lowercase));
        let issued = i64::try_from(claims.iat.unwrap_or(0)).unwrap_or(0);
        let lineage = TokenLineage {
            key: key.clone(),
            ids,
            origin: claims.origin.unwrap_or(issued.saturating_mul(MICROSECONDS)),
            trust: self.trust.subscribe(),
        };
        if !trust.upholds(&claims.sub, &lineage) {
            return Err(Refusal::Revoked);
        }
        let caller = Arc::new(Caller::of_token(claims, lineage));
        trust.remember(token, caller.clone());
        Ok(caller)
    }

    fn change(&self, edit: impl FnOnce(&mut Trust)) {
        self.trust.send_modify(|trust| {
            let mut next = trust.successor();
            edit(&mut next);
            *trust = Arc::new(next);
        });
    }
}

/// The caller's own key, so that retiring a leaked key also ends what was made with it.
pub(super) fn key_for_heirs<'t>(
    trust: &'t Trust,
    caller: &Caller,
) -> Result<&'t SigningKey, Refusal> {
    let key = match &caller.lineage {
        Some(parent) if !trust.upholds(&caller.tenant, parent) => return Err(Refusal::Revoked),
        Some(parent) => trust.own_key(&parent.key),
        None => None,
    };
    key.or(trust.own.first()).ok_or(Refusal::KeysUnavailable)
}

fn sign_with_newest(keys: &[SigningKey], grant: &Grant) -> anyhow::Result<String> {
    let key = keys.first().context("the registry has no signing key")?;
    Ok(key.sign(&Claims::granting(grant))?)
}
