//! Registering, listing and deleting public keys for SSH.

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;
use towline_shared::{ApiError, body};

use super::{Call, to_the_end};

/// The line of a 16,384-bit RSA key takes under 3 KB.
const MAX_BODY: u64 = 16 * 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct Registration {
    public_key: String,
}

pub(super) async fn add(call: Call) -> Result<Response, ApiError> {
    let Registration { public_key } = body::parse_json(&body::read(call.body, MAX_BODY).await?)?;
    let id = call.api.ssh_keys.add(&call.caller, &public_key).await?;
    Ok(Json(json!({"code": 200, "key_id": id})).into_response())
}

pub(super) async fn list(call: Call) -> Result<Response, ApiError> {
    let keys = call.api.ssh_keys.list(&call.caller).await?;
    Ok(Json(json!({"code": 200, "keys": keys})).into_response())
}

pub(super) async fn delete(call: Call) -> Result<Response, ApiError> {
    let id = call.head.uri.path().rsplit('/').next().unwrap_or_default();
    let (id, Call { api, caller, .. }) = (id.to_ascii_lowercase(), call);
    to_the_end(async move { api.ssh_keys.delete(&caller, &id).await }).await?;
    Ok(Json(json!({"code": 200, "status": "deleted"})).into_response())
}
