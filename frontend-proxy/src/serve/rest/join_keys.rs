//! Creating, listing and deleting join keys.

use axum::response::Response;
use jiff::Timestamp;
use towline_shared::api::Deleted;
use towline_shared::api::keys::{
    CREATE_JOIN_KEY, CreatedJoinKey, DELETE_JOIN_KEY, JoinKey, Keys, LIST_JOIN_KEYS, NewJoinKey,
};
use towline_shared::{ApiError, InstanceId};

use super::Call;
use crate::serve::fields;

pub(super) async fn create(call: Call) -> Result<Response, ApiError> {
    let asked: NewJoinKey = fields::read(call.body).await?;
    let key = JoinKey {
        key_id: InstanceId::random(),
        tenant: call.caller.tenant.clone(),
        labels: asked.labels.unwrap_or_default(),
        max_instances: asked.max_instances.map(|max| max.get().into()),
        gateway: asked.gateway,
        instances: 0,
        created_at: Timestamp::now(),
        expires_at: asked.ttl.map(fields::expiry),
    };
    fields::check_labels(&key.labels)?;
    let key_id = key.key_id;
    let join = call.api.fleet.create_join_key(key).await?;
    Ok(CREATE_JOIN_KEY.respond(CreatedJoinKey {
        key_id,
        join: join.encode(),
    }))
}

pub(super) async fn list(call: Call) -> Result<Response, ApiError> {
    let keys = call.api.fleet.join_keys(&call.caller).await?;
    Ok(LIST_JOIN_KEYS.respond(Keys { keys }))
}

pub(super) async fn delete(call: Call) -> Result<Response, ApiError> {
    let id = call.last_segment();
    call.api.fleet.delete_join_key(&call.caller, id).await?;
    Ok(DELETE_JOIN_KEY.respond(Deleted::default()))
}
