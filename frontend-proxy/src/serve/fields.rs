//! The fields that the frontend's own routes take, at any door.

use axum::body::Body;
use http::HeaderMap;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use towline_shared::api::header::IDEMPOTENCY_KEY;
use towline_shared::api::instances::NewInstance;
use towline_shared::api::{Labels, Ttl};
use towline_shared::limits::MB;
use towline_shared::{ApiError, Fingerprint, body};

use crate::registry::{self, Description, MAX_TEXT, Request};

const MAX_LABELS: usize = 64;

/// A JSON body. An empty one is an empty object.
pub(super) async fn read<T: DeserializeOwned>(body: Body) -> Result<T, ApiError> {
    match body::read(body, MB).await?.trim_ascii() {
        [] => body::parse_json(b"{}"),
        json => body::parse_json(json),
    }
}

/// What a create is known by when it is repeated, if it has an `Idempotency-Key`.
pub(super) fn repeatable(headers: &HeaderMap, asked: &impl Serialize) -> Option<Request> {
    let key = headers.get(IDEMPOTENCY_KEY).filter(|key| !key.is_empty())?;
    let mut body = json!(asked);
    body.sort_all_objects();
    Some(Request {
        key: Fingerprint::of(key.as_bytes()),
        body: Fingerprint::of(body.to_string().as_bytes()),
    })
}

/// When something with this `ttl` ends, if it starts now.
pub(super) fn expiry(ttl: Ttl) -> Timestamp {
    registry::as_stored(Timestamp::now() + ttl.0)
}

pub(super) fn describe(asked: NewInstance) -> Result<Description, ApiError> {
    let description = Description {
        name: name(asked.name)?,
        namespace: given(asked.namespace).unwrap_or(Description::default().namespace),
        labels: asked.labels.unwrap_or_default(),
        expires_at: asked.ttl.map(expiry),
        gateway: asked.gateway,
        ..Description::default()
    };
    check_text("namespace", &description.namespace)?;
    check_labels(&description.labels)?;
    Ok(description)
}

/// An empty text counts as not given.
pub(super) fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

/// The field `name`, of an instance or a snapshot.
pub(super) fn name(asked: Option<String>) -> Result<Option<String>, ApiError> {
    check_text("name", asked.as_deref().unwrap_or_default())?;
    Ok(given(asked))
}

pub(super) fn check_labels(labels: &Labels) -> Result<(), ApiError> {
    if labels.len() > MAX_LABELS {
        return Err(ApiError::invalid_field(format!(
            "labels has more than {MAX_LABELS} entries"
        )));
    }
    for (key, value) in labels {
        check_text("a key in labels", key)?;
        check_text("a value in labels", value)?;
        if key.is_empty() || key.contains('=') {
            return Err(ApiError::invalid_field(format!(
                "a key in labels is empty or holds `=`: {key:?}"
            )));
        }
    }
    Ok(())
}

pub(super) fn check_text(field: &str, text: &str) -> Result<(), ApiError> {
    if text.len() > MAX_TEXT {
        return Err(ApiError::invalid_field(format!(
            "{field} is longer than {MAX_TEXT} bytes"
        )));
    }
    if text.contains(char::is_control) {
        return Err(ApiError::invalid_field(format!(
            "{field} holds a control character: {text:?}"
        )));
    }
    Ok(())
}
