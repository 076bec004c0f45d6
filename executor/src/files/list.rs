//! `GET /files/list`.

use std::num::IntErrorKind;
use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use serde::Serialize;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use towline_shared::units::show_duration;
use towline_shared::{ApiError, Query, Reason};

use super::item::Item;
use super::path::AbsolutePath;
use super::walk::{self, Bounds, Cursor};
use super::{OnPath, Settings};

#[derive(Serialize)]
struct Listing {
    code: u16,
    truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unreadable: Vec<String>,
    items: Vec<Item>,
}

pub(super) async fn list(
    State(settings): State<Arc<Settings>>,
    query: Query,
) -> Result<Response, ApiError> {
    let path = AbsolutePath::from_query(&query)?;
    let depth = max_depth(&query, settings.max_list_depth)?;
    let after = query.parse::<Cursor>("after")?.unwrap_or_default();
    let abandoned = CancellationToken::new();
    let bounds = Bounds {
        depth: if query.flag("recursive")? { depth } else { 1 },
        items: settings.max_list_items,
        abandoned: abandoned.clone(),
    };
    // The walk stops on a timeout, and when the caller leaves.
    let _guard = abandoned.drop_guard();
    let root = path.clone();
    let walking = spawn_blocking(move || {
        let page = walk::page(&root, &after, &bounds).on_existing("list", &root)?;
        let listing = Listing {
            code: 200,
            truncated: page.next.is_some(),
            next: page.next.map(|cursor| cursor.to_string()),
            unreadable: page.unreadable,
            items: page.items,
        };
        // axum's `Json` writes through an adapter that is slow for megabytes of small pieces.
        let json = serde_json::to_vec(&listing).expect("a listing has only text and numbers");
        Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
    });
    timeout(settings.list_timeout, walking)
        .await
        .map_err(|_| {
            let (path, limit) = (path.display(), show_duration(settings.list_timeout));
            let message = format!("listing {path} took over {limit}; try a lower max_depth");
            ApiError::new(Reason::ListTimeout, message)
        })??
}

/// Zero, absent or too high means the limit.
fn max_depth(query: &Query, limit: usize) -> Result<usize, ApiError> {
    let text = query.get("max_depth").unwrap_or("0");
    match text.parse::<usize>() {
        Ok(0) => Ok(limit),
        Ok(depth) => Ok(depth.min(limit)),
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => Ok(limit),
        Err(_) => Err(ApiError::invalid_parameter(format!(
            "invalid max_depth: {text:?}: expected a whole number, 0 or more"
        ))),
    }
}
