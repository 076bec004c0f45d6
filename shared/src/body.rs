//! Bodies: those that are small enough to hold, the JSON in them, and those that break off.

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http_body::Body as _;
use serde::Deserialize;

use crate::text::strip_bom;
use crate::units::show_size;
use crate::{ApiError, Reason};

const BREAK_DELAY: Duration = Duration::from_secs(1);

/// The whole body. One that declares more than `limit` bytes is refused unread.
pub async fn read(body: Body, limit: u64) -> Result<Vec<u8>, ApiError> {
    let declared = body.size_hint().lower();
    let mut chunks = chunks(body, limit)?;
    let mut bytes = Vec::with_capacity(declared as usize);
    while let Some(chunk) = chunks.next().await {
        bytes.extend_from_slice(&chunk?);
    }
    Ok(bytes)
}

/// The same as it arrives.
pub fn chunks(
    body: Body,
    limit: u64,
) -> Result<impl Stream<Item = Result<Bytes, ApiError>> + Unpin, ApiError> {
    if body.size_hint().lower() > limit {
        return Err(too_large(limit));
    }
    let mut size = 0;
    Ok(body.into_data_stream().map(move |chunk| {
        let chunk = chunk.map_err(incomplete)?;
        size += chunk.len() as u64;
        match size > limit {
            true => Err(too_large(limit)),
            false => Ok(chunk),
        }
    }))
}

pub fn too_large(limit: u64) -> ApiError {
    ApiError::too_large(format!(
        "the body is over the limit of {}",
        show_size(limit)
    ))
}

/// The answer to a body that broke off.
pub fn incomplete(cause: impl std::fmt::Display) -> ApiError {
    ApiError::new(
        Reason::IncompleteBody,
        format!("the body broke off: {cause}"),
    )
}

/// Holds back an error of `body` for a moment. hyper drops what it has buffered when a body fails,
/// and the last bytes of an archive say why it failed.
pub fn flushing_before_error(body: Body) -> Body {
    Body::from_stream(body.into_data_stream().then(async |piece| {
        if piece.is_err() {
            tokio::time::sleep(BREAK_DELAY).await;
        }
        piece
    }))
}

/// Parses JSON, after a BOM if there is one. The error names the field at fault.
pub fn parse_json<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, ApiError> {
    let invalid = |message| ApiError::new(Reason::InvalidJson, message);
    let mut json = serde_json::Deserializer::from_slice(strip_bom(bytes));
    let value = serde_path_to_error::deserialize(&mut json)
        .map_err(|error| invalid(format!("invalid JSON: {error}")))?;
    json.end()
        .map_err(|error| invalid(format!("invalid JSON: {error}")))?;
    Ok(value)
}
