//! Listing a directory, a page at a time and within a deadline.

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use towline_shared::api::files::{Depth, List, Listing};
use towline_shared::units::show_duration;
use towline_shared::{ApiError, Reason};

use super::item::Found;
use super::os_error::OnPath;
use super::path::AbsolutePath;
use super::settings::Settings;
use super::walk::{self, Bounds, Cursor, Page};
use crate::memory::{JsonArray, Spooled};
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

/// How much of a tree one answer holds.
#[derive(Clone)]
pub(crate) enum Extent {
    FirstPage,
    PageAfter(Cursor),
    Whole,
}

/// Adds a door's description of what was found at a path. It runs as the listing's user.
pub(crate) type Describe = Arc<dyn Fn(Found, &Path, &mut JsonArray) + Send + Sync>;

pub(crate) async fn list(
    settings: &Settings,
    request: List,
    user: &User,
) -> Result<Listed, ApiError> {
    let path = AbsolutePath::resolve(&request.path.0, user).await?;
    let after = request.after.as_deref().map(cursor).transpose()?;
    let extent = after.map_or(Extent::FirstPage, Extent::PageAfter);
    let depth = match request.max_depth {
        _ if !request.recursive => 1,
        None | Some(Depth(0)) => usize::MAX,
        Some(Depth(depth)) => depth,
    };
    let describe: Describe = Arc::new(|found, _, items| items.push(&found.item));
    list_as(settings, path, depth, extent, describe).await
}

/// It goes no deeper than the settings allow.
pub(crate) async fn list_as(
    settings: &Settings,
    path: AbsolutePath,
    depth: usize,
    extent: Extent,
    describe: Describe,
) -> Result<Listed, ApiError> {
    let depth = depth.min(settings.max_list_depth);
    let within = |steps| {
        attempt(
            settings,
            &path,
            depth,
            extent.clone(),
            describe.clone(),
            steps,
        )
    };
    let turn = LONG.try_acquire();
    if turn.is_err()
        && !matches!(extent, Extent::PageAfter(_))
        && let Some(listed) = within(SHORT).await?
    {
        return Ok(listed);
    }
    let _turn = match turn {
        Ok(turn) => turn,
        Err(_) => LONG.acquire().await.map_err(ApiError::internal)?,
    };
    let listed = within(usize::MAX).await?;
    listed.ok_or_else(|| ApiError::internal("a listing without a bound was given up"))
}

/// `None` if it takes more than `steps`.
async fn attempt(
    settings: &Settings,
    path: &AbsolutePath,
    depth: usize,
    extent: Extent,
    describe: Describe,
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
        let mut items = JsonArray::new();
        let mut page_after = |after: &Cursor| {
            walk::page(&root, after, &bounds, &mut |found, path| {
                describe(found, path, &mut items)
            })
        };
        let mut page = match &extent {
            Extent::PageAfter(after) => page_after(after),
            _ => page_after(&Cursor::default()),
        };
        while let (
            Extent::Whole,
            Ok(Page {
                next: Some(after), ..
            }),
        ) = (&extent, &page)
        {
            page = page_after(after);
        }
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
            items: items.finish()?,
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
