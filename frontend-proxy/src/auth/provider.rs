//! Tokens that an identity provider signs.

use anyhow::{Context, bail};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Header, Validation, dangerous, get_current_timestamp};
use serde::Deserialize;
use serde_json::Value;
use towline_shared::api::Scopes;

use super::Settings;
use super::claims::{Claims, OPERATOR};
use super::jwks::{PublicKey, Source};
use super::refresh::Refresher;
use super::verdict::{Issuer, Refusal};
use crate::registry::MAX_TEXT;

/// In seconds: how far the provider's clock may be ahead. Expiry gets no such allowance.
const CLOCK_SKEW: u64 = 60;

pub(super) struct Provider {
    pub(super) source: Source,
    pub(super) refresher: Refresher,
    issuer: String,
    audience: String,
    tenant_claim: String,
    scope_claim: Option<String>,
    scopes: Scopes,
}

impl Provider {
    /// A JWKS URL is not fetched here: the frontend's own tokens work while a provider is down.
    pub(super) async fn of(settings: &Settings) -> anyhow::Result<Option<Self>> {
        let source = match (&settings.idp_jwks_url, &settings.idp_key) {
            (Some(url), None) => Source::at(url)?,
            (None, Some(file)) => {
                let source = Source::File(file.clone());
                source.read().await?;
                source
            }
            (None, None) if settings.idp_issuer.is_none() && settings.idp_audience.is_none() => {
                return Ok(None);
            }
            _ => bail!("an identity provider needs one of --idp-jwks-url and --idp-key"),
        };
        let needed = |value: &Option<String>, flag: &str| {
            let value = value
                .as_deref()
                .map(str::trim)
                .filter(|value| !value.is_empty());
            value
                .map(str::to_owned)
                .with_context(|| format!("an identity provider needs {flag}"))
        };
        Ok(Some(Self {
            source,
            refresher: Refresher::new(settings.idp_refresh, settings.idp_min_refresh),
            issuer: needed(&settings.idp_issuer, "--idp-issuer")?,
            audience: needed(&settings.idp_audience, "--idp-audience")?,
            tenant_claim: settings.idp_tenant_claim.trim().to_owned(),
            scope_claim: match &settings.idp_scope_claim {
                None => None,
                named => Some(needed(named, "a name in --idp-scope-claim")?),
            },
            scopes: settings
                .idp_scopes
                .iter()
                .copied()
                .fold(Scopes::default(), Scopes::union),
        }))
    }

    /// The token's claims as the frontend would have written them, and the ID of its key.
    pub(super) fn open<'k>(
        &self,
        token: &str,
        header: &Header,
        keys: &'k [PublicKey],
    ) -> Result<(Claims, &'k String), Refusal> {
        // Before the signature, so that another issuer's tokens cause no fetch.
        if dangerous::insecure_decode::<Value>(token)?.claims["iss"] != *self.issuer {
            return Err(Refusal::Invalid(
                "its iss is not this frontend's idp_issuer",
            ));
        }
        let mut validation = Validation::new(header.alg);
        validation.set_audience(&[&self.audience]);
        validation.set_required_spec_claims(&["exp", "aud"]);
        (validation.leeway, validation.validate_nbf) = (CLOCK_SKEW, true);

        let mut refusal = Refusal::UnknownKey(Issuer::Provider);
        for key in keys {
            let is_named = key.kid.is_some() && header.kid.is_some();
            if is_named && key.kid != header.kid {
                continue;
            }
            if is_named {
                refusal = Refusal::Invalid("its signature does not match its key");
            }
            if key.algorithms.contains(&header.alg) {
                match jsonwebtoken::decode::<Value>(token, &key.decoding, &validation) {
                    Ok(opened) => return Ok((self.translate(&opened.claims)?, &key.id)),
                    Err(error) if matches!(error.kind(), ErrorKind::InvalidSignature) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        Err(refusal)
    }

    fn translate(&self, claims: &Value) -> Result<Claims, Refusal> {
        let tenant = name(&claims[&self.tenant_claim]).ok_or(Refusal::Invalid(
            "the claim of idp_tenant_claim does not name a tenant",
        ))?;
        if tenant == OPERATOR {
            return Err(Refusal::Invalid(
                "an identity provider cannot name tenant 0, the operator",
            ));
        }
        // Entra ID calls it `uti`.
        let jti = match [&claims["jti"], &claims["uti"]] {
            [Value::Null, Value::Null] => None,
            [Value::Null, id] | [id, _] => {
                Some(name(id).ok_or(Refusal::Invalid("its jti or uti is not a short text"))?)
            }
        };
        let seconds = |claim: &str| claims[claim].as_f64().map(|seconds| seconds as u64);
        // A token dated in the future would escape a revocation by time.
        if seconds("iat").is_some_and(|issued| issued > get_current_timestamp() + CLOCK_SKEW) {
            return Err(Refusal::Invalid("it is not valid yet"));
        }
        Ok(Claims {
            sub: tenant,
            exp: seconds("exp").unwrap_or(0),
            iat: seconds("iat"),
            jti,
            instance: Deserialize::deserialize(&claims["instance"])
                .map_err(|_| Refusal::Invalid("its instance is not an instance's ID"))?,
            scope: Some(self.scopes_of(claims)?.to_string()),
            ..Claims::default()
        })
    }

    fn scopes_of(&self, claims: &Value) -> Result<Scopes, Refusal> {
        if let Some(claim) = &self.scope_claim {
            return Ok(scopes(&claims[claim])?.unwrap_or(self.scopes));
        }
        // Okta and Entra ID put `scp` in every token, if only for `openid`. Alone, that must not
        // take `idp_scopes` away.
        let names_one = |scopes: &Scopes| *scopes != Scopes::default();
        let scope = scopes(&claims["scope"])?;
        let scp = scopes(&claims["scp"]).ok().flatten().filter(names_one);
        Ok(scope
            .filter(names_one)
            .or(scp)
            .or(scope)
            .unwrap_or(self.scopes))
    }
}

/// `None` for a claim that is absent.
fn scopes(claim: &Value) -> Result<Option<Scopes>, Refusal> {
    let names = match claim {
        Value::Null => return Ok(None),
        Value::String(names) => names.clone(),
        list => Vec::<String>::deserialize(list)
            .map_err(|_| Refusal::Invalid("its scopes are neither text nor a list"))?
            .join(" "),
    };
    Ok(Some(Scopes::from_claim(&names)))
}

fn name(claim: &Value) -> Option<String> {
    let number = || claim.as_u64().map(|number| number.to_string());
    let text = claim.as_str().map(str::to_owned).or_else(number)?;
    let is_usable = (1..=MAX_TEXT).contains(&text.len()) && !text.contains(char::is_control);
    is_usable.then_some(text)
}
