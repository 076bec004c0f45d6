//! Snapshots, which E2B counts among its templates.

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use towline_shared::api::snapshots::Snapshot;
use towline_shared::{ApiError, InstanceId, Query};

use super::control::Call;
use super::not_served;
use super::sandboxes::{page, page_size};
use crate::serve::fields;

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct NewSnapshot {
    name: Option<String>,
}

pub(super) async fn take(call: Call<'_>, body: Body) -> Result<Response, ApiError> {
    let (id, asked) = (call.sandbox()?, fields::read::<NewSnapshot>(body).await?);
    let name = fields::name(asked.name)?;
    let snapshot = call
        .door
        .fleet
        .take_snapshot(&call.caller, id, name.as_deref())
        .await?;
    Ok((StatusCode::CREATED, Json(describe(&snapshot))).into_response())
}

/// Newest first. A page's token is the time of its last snapshot.
pub(super) async fn list(call: Call<'_>) -> Result<Response, ApiError> {
    let query = Query::of(&call.head.uri)?;
    let (of, name) = (query.get("sandboxID"), query.get("name"));
    let (before, limit) = (query.parse::<i64>("nextToken")?, page_size(&query)?);
    let time = |it: &Snapshot| it.created_at.as_microsecond();
    let mut found = call.door.fleet.snapshots(&call.caller).await?;
    found.reverse();
    found.retain(|it| {
        let is_named = |name| it.name.as_deref() == Some(name) || is_id(name, it.snapshot_id);
        of.is_none_or(|of| is_id(of, it.instance_id))
            && name.is_none_or(is_named)
            && before.is_none_or(|before| time(it) < before)
    });
    let next = (found.len() > limit).then(|| time(&found[limit - 1]).to_string());
    Ok(page(found.iter().take(limit).map(describe).collect(), next))
}

pub(super) async fn delete(call: Call<'_>) -> Result<Response, ApiError> {
    let (fleet, caller) = (&call.door.fleet, &call.caller);
    if fleet.has_template(caller, &call.named) {
        return Err(not_served("deleting one of the operator's templates"));
    }
    fleet.delete_snapshot(caller, &call.named).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(super) async fn find_template(call: Call<'_>) -> Result<Response, ApiError> {
    let (fleet, caller) = (&call.door.fleet, &call.caller);
    if !fleet.has_template(caller, &call.named) {
        fleet.find_snapshot(caller, &call.named).await?;
    }
    Ok(Json(json!({"templateID": call.named, "public": false})).into_response())
}

fn describe(snapshot: &Snapshot) -> Value {
    json!({"snapshotID": snapshot.snapshot_id, "names": snapshot.name.as_slice()})
}

fn is_id(text: &str, id: InstanceId) -> bool {
    text.parse().ok() == Some(id)
}
