//! Making, listing and ending previews.

use axum::response::Response;
use towline_shared::ApiError;
use towline_shared::api::Deleted;
use towline_shared::api::previews::{CREATE, DELETE, LIST, Previews};

use super::Call;
use crate::serve::{fields, to_the_end};

pub(super) async fn create(call: Call) -> Result<Response, ApiError> {
    let instance = call.instance()?;
    let Call { api, caller, .. } = call;
    let asked = fields::read(call.body).await?;
    let create = async move { api.previews.create(&caller, instance, asked).await };
    Ok(CREATE.respond(to_the_end(create).await?))
}

pub(super) async fn list(call: Call) -> Result<Response, ApiError> {
    let instance = call.instance()?;
    let previews = call.api.previews.list(&call.caller, instance).await?;
    Ok(LIST.respond(Previews { previews }))
}

pub(super) async fn delete(call: Call) -> Result<Response, ApiError> {
    let instance = call.instance()?;
    let id = call.last_segment();
    call.api.previews.delete(&call.caller, instance, id).await?;
    Ok(DELETE.respond(Deleted::default()))
}
