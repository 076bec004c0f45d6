//! Listing a directory, a page at a time and within a deadline.

use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use towline_shared::api::files::{Depth, List, Listing};
use towline_shared::units::show_duration;
use towline_shared::{ApiError, Reason};

use super::os_error::OnPath;
use super::path::AbsolutePath;
use super::settings::Settings;
use super::walk::{self, Bounds, Cursor};

/// A page can be megabytes, so the caller's `encode` runs on the blocking thread too.
pub(crate) async fn list<T: Send + 'static>(
    settings: &Settings,
    request: List,
    encode: impl FnOnce(Listing) -> T + Send + 'static,
) -> Result<T, ApiError> {
    let path = AbsolutePath::resolve(&request.path.0).await?;
    let after = request.after.as_deref().map(cursor).transpose()?;
    let abandoned = CancellationToken::new();
    let bounds = Bounds {
        depth: match request.max_depth {
            _ if !request.recursive => 1,
            None | Some(Depth(0)) => settings.max_list_depth,
            Some(Depth(depth)) => depth.min(settings.max_list_depth),
        },
        items: settings.max_list_items,
        abandoned: abandoned.clone(),
    };
    // The walk stops on a timeout, and when the caller leaves.
    let _guard = abandoned.drop_guard();
    let root = path.clone();
    let walking = spawn_blocking(move || {
        let after = after.unwrap_or_default();
        let page = walk::page(&root, &after, &bounds).on_existing("list", &root)?;
        Ok(encode(Listing {
            truncated: page.next.is_some(),
            next: page.next.map(|cursor| cursor.to_string()),
            unreadable: page.unreadable,
            items: page.items,
        }))
    });
    timeout(settings.list_timeout, walking)
        .await
        .map_err(|_| {
            let (path, limit) = (path.display(), show_duration(settings.list_timeout));
            let message = format!("listing {path} took over {limit}; try a lower max_depth");
            ApiError::new(Reason::ListTimeout, message)
        })??
}

fn cursor(text: &str) -> Result<Cursor, ApiError> {
    text.parse()
        .map_err(|cause| ApiError::invalid_parameter(format!("invalid after: {text:?}: {cause}")))
}
