//! Minting narrower tokens, and revoking tokens.

use axum::response::Response;
use jiff::{SignedDuration, Timestamp};
use towline_shared::ApiError;
use towline_shared::api::Access;
use towline_shared::api::keys::{MINT_TOKEN, NewToken, REVOKE_TOKENS, Revocation, Revoked};
use towline_shared::text::trim_pasted;

use super::Call;
use crate::auth::Narrowing;
use crate::ownership::not_found;
use crate::serve::fields;

/// How far a caller's clock may be ahead. More is likely milliseconds given for seconds.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

pub(super) async fn mint(call: Call) -> Result<Response, ApiError> {
    let asked: NewToken = fields::read(call.body).await?;
    let scopes = asked.scope.map(|names| {
        names
            .trim()
            .parse()
            .map_err(|cause: String| ApiError::invalid_field(cause))
    });
    let instance = asked
        .instance
        .map(|id| id.parse().map_err(|_| not_found(&id)));
    let wish = Narrowing {
        scopes: scopes.transpose()?,
        instance: instance.transpose()?,
        path: asked.path,
        ttl: asked.ttl.0,
    };
    if let Some(id) = wish.instance {
        let _ = call.audit.instance.set(id);
        call.api.fleet.get(&call.caller, id).await?;
    }
    let minted = call.api.gate.tokens().mint(&call.caller, wish)?;
    Ok(MINT_TOKEN.respond(minted))
}

pub(super) async fn revoke(call: Call) -> Result<Response, ApiError> {
    let asked: Revocation = fields::read(call.body).await?;
    let (caller, tokens) = (&call.caller, call.api.gate.tokens());
    let named = asked
        .tenant
        .as_deref()
        .map(|tenant| name("tenant", tenant))
        .transpose()?;
    if named.is_some_and(|tenant| tenant != caller.tenant) {
        caller.require(Access::Operator)?;
    }
    match (&asked.jti, asked.before) {
        (Some(id), None) => {
            let id = trim_pasted(id);
            // Taking it for an ID would report success, revoke nothing, and store a live token.
            if jsonwebtoken::decode_header(id).is_ok() {
                return Err(ApiError::invalid_field(
                    "jti is a whole token; give its jti claim",
                ));
            }
            let id = name("jti", id)?;
            tokens.revoke(named.or(caller.only_tenant()), id).await?;
            tracing::info!(by = caller.tenant, jti = id, "revoked a token");
        }
        (None, Some(seconds)) => {
            let (tenant, before) = (named.unwrap_or(&caller.tenant), cutoff(seconds)?);
            tokens.revoke_before(tenant, before).await?;
            tracing::info!(by = caller.tenant, tenant, %before, "revoked a tenant's tokens");
        }
        _ => return Err(ApiError::invalid_field("give either jti or before")),
    }
    Ok(REVOKE_TOKENS.respond(Revoked::default()))
}

fn name<'t>(field: &str, text: &'t str) -> Result<&'t str, ApiError> {
    if text.is_empty() {
        return Err(ApiError::invalid_field(format!("{field} is empty")));
    }
    fields::check_text(field, text).map(|()| text)
}

/// Never past the present, which would shut the tenant out until then.
fn cutoff(seconds: f64) -> Result<Timestamp, ApiError> {
    let now = Timestamp::now();
    let time = Timestamp::from_microsecond((seconds * 1e6) as i64).ok();
    let time = time.filter(|time| (Timestamp::UNIX_EPOCH..=now + CLOCK_SKEW).contains(time));
    let time = time.ok_or_else(|| {
        ApiError::invalid_field("before must be in seconds since 1970, and not in the future")
    })?;
    Ok(time.min(now))
}
