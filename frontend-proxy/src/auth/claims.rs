//! What a token says, and how a narrower one follows from it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use towline_shared::api::{Access, Scope, Scopes};
use towline_shared::{ApiError, InstanceId, Reason};
use uuid::Uuid;

use super::{Caller, forbidden};

pub(super) const OPERATOR: &str = "0";

pub(super) const MICROSECONDS: i64 = 1_000_000;

/// A token lists the IDs of all its ancestors, and has to fit in a header.
const MAX_ANCESTORS: usize = 32;

/// Linux's `PATH_MAX`.
const MAX_PATH: usize = 4096;

/// What a new token allows.
#[derive(Debug, Clone)]
pub struct Grant {
    pub tenant: String,
    pub instance: Option<InstanceId>,
    /// `None` allows all.
    pub scopes: Option<Scopes>,
    pub ttl: Duration,
}

/// What a caller asks of a token minted from its own. `None` keeps what the caller has.
pub(crate) struct Narrowing {
    pub(crate) instance: Option<InstanceId>,
    pub(crate) scopes: Option<Scopes>,
    pub(crate) path: Option<String>,
    pub(crate) ttl: Duration,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Claims {
    pub(super) sub: String,
    pub(super) exp: u64,
    pub(super) iat: Option<u64>,
    pub(super) jti: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) instance: Option<InstanceId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) scope: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) path: Option<String>,
    /// The IDs of the tokens that this one was minted from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) ancestors: Vec<String>,
    /// When its oldest ancestor was issued, in microseconds since 1970. Whole seconds could not
    /// tell a token from just before a revocation from one just after it.
    pub(super) origin: Option<i64>,
}

impl Claims {
    pub(super) fn granting(grant: &Grant) -> Self {
        Self {
            instance: grant.instance,
            scope: grant.scopes.map(|scopes| scopes.to_string()),
            ..Self::fresh(&grant.tenant, grant.ttl, u64::MAX)
        }
    }

    /// The caller must be known to reach `wish.instance`.
    pub(super) fn minted_by(caller: &Caller, wish: Narrowing) -> Result<Self, ApiError> {
        let mut scopes = wish.scopes.unwrap_or(caller.scopes);
        if scopes.union(caller.scopes) != caller.scopes {
            let held = caller.scopes;
            return Err(forbidden(format!(
                "cannot mint {scopes} from a token whose scopes are: {held}"
            )));
        }
        let instance = caller.confined_to.or(wish.instance);
        if let Some(path) = &wish.path {
            caller.require(Access::Scope(Scope::FilesRead))?;
            check_link(path, instance, wish.scopes)?;
            // So that a frontend too old to know `path` lets it read nothing.
            scopes = Scopes::default();
        }
        let mut claims = Self {
            instance,
            scope: Some(scopes.to_string()),
            path: wish.path,
            ..Self::fresh(&caller.tenant, wish.ttl, caller.expires)
        };
        if let Some(lineage) = &caller.lineage {
            if lineage.ids.len() > MAX_ANCESTORS {
                let message = format!(
                    "tokens can be minted from one another {MAX_ANCESTORS} times; use an earlier one"
                );
                return Err(forbidden(message));
            }
            (claims.ancestors, claims.origin) = (lineage.ids.clone(), Some(lineage.origin));
        }
        Ok(claims)
    }

    fn fresh(tenant: &str, ttl: Duration, latest: u64) -> Self {
        let now = Timestamp::now();
        let iat = now.as_second().unsigned_abs();
        let exp = latest.min(iat + ttl.as_secs_f64().ceil() as u64);
        Self {
            sub: tenant.to_owned(),
            exp,
            iat: Some(iat),
            jti: Some(format!("{}.{exp}", Uuid::new_v4())),
            origin: Some(now.as_microsecond()),
            ..Self::default()
        }
    }
}

/// In microseconds. Tokens are not stored, so only an ID itself can tell how long its revocation
/// must be kept.
pub(super) fn expiry_in(id: &str) -> Option<i64> {
    let (random, seconds) = id.split_once('.')?;
    Uuid::try_parse(random).ok()?;
    seconds.parse::<i64>().ok()?.checked_mul(MICROSECONDS)
}

fn check_link(
    path: &str,
    instance: Option<InstanceId>,
    scopes: Option<Scopes>,
) -> Result<(), ApiError> {
    if !path.starts_with('/') || path.contains('\0') || path.len() > MAX_PATH {
        let message = format!("path must be absolute, without NUL, and at most {MAX_PATH} bytes");
        return Err(ApiError::new(Reason::InvalidPath, message));
    }
    let message = match (instance, scopes) {
        (None, _) => "path needs instance",
        (_, Some(scopes)) if scopes != Scopes::default().with(Scope::FilesRead) => {
            "a token with path can only download, so scope must be files:read or absent"
        }
        _ => return Ok(()),
    };
    Err(ApiError::invalid_field(message))
}
