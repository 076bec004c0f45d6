//! Snapshots and templates: what a launch can start from.

use axum::response::Response;
use percent_encoding::percent_decode_str;
use towline_shared::ApiError;
use towline_shared::api::Deleted;
use towline_shared::api::snapshots::{CREATE, DELETE, LIST, NewSnapshot, Snapshots};
use towline_shared::api::templates::{self, Templates};

use super::Call;
use crate::serve::fields;

pub(super) async fn create(call: Call) -> Result<Response, ApiError> {
    let id = call.instance()?;
    let asked: NewSnapshot = fields::read(call.body).await?;
    let name = fields::name(asked.name)?;
    let snapshot = call
        .api
        .fleet
        .take_snapshot(&call.caller, id, name.as_deref())
        .await?;
    Ok(CREATE.respond(snapshot))
}

pub(super) async fn list(call: Call) -> Result<Response, ApiError> {
    let snapshots = call.api.fleet.snapshots(&call.caller).await?;
    Ok(LIST.respond(Snapshots { snapshots }))
}

pub(super) async fn delete(call: Call) -> Result<Response, ApiError> {
    let name = percent_decode_str(call.last_segment()).decode_utf8_lossy();
    fields::check_text("the snapshot's name", &name)?;
    call.api.fleet.delete_snapshot(&call.caller, &name).await?;
    Ok(DELETE.respond(Deleted::default()))
}

pub(super) async fn list_templates(call: Call) -> Result<Response, ApiError> {
    let templates = call.api.fleet.templates(&call.caller).await?;
    Ok(templates::LIST.respond(Templates { templates }))
}
