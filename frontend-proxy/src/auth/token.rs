//! The frontend's own tokens: JWTs signed with HS256 by a key that never leaves the registry.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{
    Algorithm, DecodingKey, EncodingKey, Header, Validation, get_current_timestamp,
};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use towline_shared::{ApiError, InstanceId, Secret};

use super::{Caller, Scopes, unauthorized};
use crate::registry::Registry;

pub(super) const OPERATOR: &str = "0";

/// Tokens that are remembered once verified. When this fills up, it starts afresh.
const MAX_REMEMBERED: usize = 4096;

/// What a new token allows.
#[derive(Debug, Clone)]
pub struct Grant {
    pub tenant: String,
    pub instance: Option<InstanceId>,
    /// `None` allows all.
    pub scopes: Option<Scopes>,
    pub ttl: Duration,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    sub: String,
    exp: u64,
    iat: Option<u64>,
    jti: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    instance: Option<InstanceId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<String>,
}

pub(crate) struct Signer {
    header: Header,
    encoding: EncodingKey,
    decoding: DecodingKey,
    validation: Validation,
    verified: RwLock<HashMap<String, Arc<Caller>>>,
}

impl Signer {
    pub(crate) async fn load(registry: &Registry) -> anyhow::Result<Self> {
        let key = registry.key("tokens", || Ok(Secret::random().expose().to_owned()));
        let key = Secret::new(&key.await?);
        let mut header = Header::new(Algorithm::HS256);
        header.kid = Some(key.fingerprint().to_string()[..8].to_owned());
        let mut validation = Validation::new(Algorithm::HS256);
        validation.leeway = 0;
        validation.validate_nbf = true;
        Ok(Self {
            header,
            encoding: EncodingKey::from_secret(key.expose().as_bytes())?,
            decoding: DecodingKey::from_secret(key.expose().as_bytes())?,
            validation,
            verified: RwLock::default(),
        })
    }

    pub(crate) fn sign(&self, grant: &Grant) -> anyhow::Result<String> {
        let now = get_current_timestamp();
        let claims = Claims {
            sub: grant.tenant.clone(),
            exp: now + grant.ttl.as_secs_f64().ceil() as u64,
            iat: Some(now),
            jti: Some(uuid::Uuid::new_v4().to_string()),
            instance: grant.instance,
            scope: grant.scopes.map(|scopes| scopes.to_string()),
        };
        Ok(jsonwebtoken::encode(&self.header, &claims, &self.encoding)?)
    }

    pub(super) fn verify(&self, token: &str) -> Result<Arc<Caller>, ApiError> {
        let remembered = self.verified.read().get(token).cloned();
        let caller = remembered.map_or_else(|| self.verify_and_remember(token), Ok)?;
        if caller.expires <= get_current_timestamp() {
            return Err(expired());
        }
        Ok(caller)
    }

    fn verify_and_remember(&self, token: &str) -> Result<Arc<Caller>, ApiError> {
        let decoded = jsonwebtoken::decode::<Claims>(token, &self.decoding, &self.validation);
        let claims = decoded.map_err(refusal)?.claims;
        let caller = Arc::new(Caller {
            is_operator: claims.sub == OPERATOR,
            tenant: claims.sub,
            token_id: claims.jti,
            confined_to: claims.instance,
            scopes: claims
                .scope
                .as_deref()
                .map_or(Scopes::ALL, Scopes::from_claim),
            expires: claims.exp,
        });
        let mut verified = self.verified.write();
        if verified.len() >= MAX_REMEMBERED {
            verified.clear();
        }
        verified.insert(token.to_owned(), caller.clone());
        Ok(caller)
    }
}

fn refusal(error: jsonwebtoken::errors::Error) -> ApiError {
    let cause = match error.kind() {
        ErrorKind::ExpiredSignature => return expired(),
        ErrorKind::InvalidSignature | ErrorKind::InvalidAlgorithm => {
            "this frontend did not sign it; was it made with the same --state-dir?"
        }
        ErrorKind::ImmatureSignature => "it is not valid yet",
        _ => "it is not a whole JWT with the claims sub and exp",
    };
    unauthorized("invalid_token", format!("invalid token: {cause}"))
}

fn expired() -> ApiError {
    unauthorized("token_expired", "the token has expired")
}
