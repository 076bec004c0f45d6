//! What a load balancer asks.

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::Api;

pub(super) fn alive(_: &Api) -> Response {
    Json(json!({"code": 200, "status": "ok"})).into_response()
}
