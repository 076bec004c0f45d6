//! Registering, listing and deleting public keys for SSH.

use axum::response::Response;
use towline_shared::api::Deleted;
use towline_shared::api::keys::{
    ADD_SSH_KEY, AddedSshKey, DELETE_SSH_KEY, Keys, LIST_SSH_KEYS, NewSshKey,
};
use towline_shared::{ApiError, body};

use super::Call;
use crate::serve::to_the_end;

/// The line of a 16,384-bit RSA key takes under 3 KB.
const MAX_BODY: u64 = 16 * 1024;

pub(super) async fn add(call: Call) -> Result<Response, ApiError> {
    let NewSshKey { public_key } = body::parse_json(&body::read(call.body, MAX_BODY).await?)?;
    let key_id = call.api.ssh_keys.add(&call.caller, &public_key).await?;
    Ok(ADD_SSH_KEY.respond(AddedSshKey { key_id }))
}

pub(super) async fn list(call: Call) -> Result<Response, ApiError> {
    let keys = call.api.ssh_keys.list(&call.caller).await?;
    let keys = keys.into_iter().map(Into::into).collect();
    Ok(LIST_SSH_KEYS.respond(Keys { keys }))
}

pub(super) async fn delete(call: Call) -> Result<Response, ApiError> {
    let id = call.last_segment().to_ascii_lowercase();
    let Call { api, caller, .. } = call;
    to_the_end(async move { api.ssh_keys.delete(&caller, &id).await }).await?;
    Ok(DELETE_SSH_KEY.respond(Deleted::default()))
}
