//! Creating, listing and deleting join keys.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use axum::Json;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use towline_shared::{ApiError, InstanceId};

use super::Call;
use super::fields::{self, Ttl};
use crate::registry::JoinKey;

/// A misspelt limit would make a key that has none.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct Creation {
    labels: Option<BTreeMap<String, String>>,
    max_instances: Option<NonZeroU32>,
    ttl: Option<Ttl>,
}

pub(super) async fn create(call: Call) -> Result<Response, ApiError> {
    let creation: Creation = fields::read(call.body).await?;
    let key = JoinKey {
        key_id: InstanceId::random(),
        tenant: call.caller.tenant.clone(),
        labels: creation.labels.unwrap_or_default(),
        max_instances: creation.max_instances.map(|max| max.get().into()),
        instances: 0,
        created_at: Timestamp::now(),
        expires_at: creation.ttl.map(Ttl::end),
    };
    fields::check_labels(&key.labels)?;
    let join = call.api.fleet.create_join_key(&key).await?;
    Ok(Json(json!({"code": 200, "key_id": key.key_id, "join": join.encode()})).into_response())
}

pub(super) async fn list(call: Call) -> Result<Response, ApiError> {
    let keys = call.api.fleet.join_keys(&call.caller).await?;
    Ok(Json(json!({"code": 200, "keys": keys})).into_response())
}

pub(super) async fn delete(call: Call) -> Result<Response, ApiError> {
    let id = call.head.uri.path().rsplit('/').next().unwrap_or_default();
    call.api.fleet.delete_join_key(&call.caller, id).await?;
    Ok(Json(json!({"code": 200, "status": "deleted"})).into_response())
}
