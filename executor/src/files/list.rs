//! Listing a directory, a page at a time and within a deadline.

use std::cell::Cell;
use std::io::{self, Write};

use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use towline_shared::api::files::{Depth, Item, List, Listing};
use towline_shared::units::show_duration;
use towline_shared::{ApiError, Reason};

use super::os_error::OnPath;
use super::path::AbsolutePath;
use super::settings::Settings;
use super::walk::{self, Bounds, Cursor};
use crate::memory::{Spool, Spooled};
use crate::users::User;

/// A listing that reads and describes no more names than this need not wait for a turn.
const SHORT: usize = 2000;

/// Sorting a large directory's names takes megabytes, so long listings take turns.
static LONG: Semaphore = Semaphore::const_new(2);

/// A page can be megabytes, so its items are beside the `outline`, as JSON.
pub(crate) struct Listed {
    pub(crate) outline: Listing,
    pub(crate) items: Spooled,
}

pub(crate) async fn list(
    settings: &Settings,
    request: List,
    user: &User,
) -> Result<Listed, ApiError> {
    let path = AbsolutePath::resolve(&request.path.0, user).await?;
    let after = request.after.as_deref().map(cursor).transpose()?;
    let depth = match request.max_depth {
        _ if !request.recursive => 1,
        None | Some(Depth(0)) => settings.max_list_depth,
        Some(Depth(depth)) => depth.min(settings.max_list_depth),
    };
    let turn = LONG.try_acquire();
    if turn.is_err()
        && after.is_none()
        && let Some(listed) = attempt(settings, &path, Cursor::default(), depth, SHORT).await?
    {
        return Ok(listed);
    }
    let _turn = match turn {
        Ok(turn) => turn,
        Err(_) => LONG.acquire().await.map_err(ApiError::internal)?,
    };
    let listed = attempt(
        settings,
        &path,
        after.unwrap_or_default(),
        depth,
        usize::MAX,
    )
    .await?;
    listed.ok_or_else(|| ApiError::internal("a listing without a bound was given up"))
}

/// `None` if it takes more than `steps`.
async fn attempt(
    settings: &Settings,
    path: &AbsolutePath,
    after: Cursor,
    depth: usize,
    steps: usize,
) -> Result<Option<Listed>, ApiError> {
    let bounds = Bounds {
        depth,
        items: settings.max_list_items,
        steps: Cell::new(steps),
        abandoned: CancellationToken::new(),
    };
    // The walk stops on a timeout, and when the caller leaves.
    let _guard = bounds.abandoned.clone().drop_guard();
    let root = path.clone();
    let walking = path.user().spawn_blocking(move || {
        let (mut items, mut json) = (Ok(Spool::new()), Vec::new());
        let page = walk::page(&root, &after, &bounds, &mut |item| {
            if let Ok(Err(cause)) = items.as_mut().map(|items| add(items, &item, &mut json)) {
                items = Err(cause);
            }
        });
        if bounds.steps.get() == 0 {
            return Ok(None);
        }
        let page = page.on_existing("list", &root)?;
        Ok(Some(Listed {
            outline: Listing {
                truncated: page.next.is_some(),
                next: page.next.map(|cursor| cursor.to_string()),
                unreadable: page.unreadable,
                items: Vec::new(),
            },
            items: items.and_then(close).map_err(Spool::failure)?,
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

fn add(items: &mut Spool, item: &Item, json: &mut Vec<u8>) -> io::Result<()> {
    json.clear();
    json.push(if items.len() == 0 { b'[' } else { b',' });
    serde_json::to_writer(&mut *json, item)?;
    items.write_all(json)
}

fn close(mut items: Spool) -> io::Result<Spooled> {
    items.write_all(if items.len() == 0 { b"[]" } else { b"]" })?;
    Ok(items.finish())
}

fn cursor(text: &str) -> Result<Cursor, ApiError> {
    text.parse()
        .map_err(|cause| ApiError::invalid_parameter(format!("invalid after: {text:?}: {cause}")))
}
