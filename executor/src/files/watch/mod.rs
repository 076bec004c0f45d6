//! `GET /files/watch`. Changes are read only as fast as the caller takes them, so the kernel's own
//! queue is the bound, and its overflow is passed on.

mod tree;

use std::time::Duration;

use axum::extract::State;
use axum::response::Response;
use axum::response::sse::Event;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::net::unix::pipe::Receiver;
use tokio::task::spawn_blocking;
use towline_shared::{ApiError, Query};

use super::OnPath;
use super::path::AbsolutePath;
use crate::sse;
use tree::{Change, Tree};

/// The answer's head comes once every watch is set, so no change after it is missed.
pub(super) async fn watch(
    State(ping_interval): State<Duration>,
    query: Query,
) -> Result<Response, ApiError> {
    let (path, recursive) = (AbsolutePath::from_query(&query)?, query.flag("recursive")?);
    let root = path.clone();
    let tree =
        spawn_blocking(move || Tree::watch(&root, recursive).on_existing("watch", &root)).await??;
    // Only for its readiness, which is all that a pipe and an inotify descriptor have in common.
    let news = tree
        .duplicate()
        .and_then(Receiver::from_owned_fd_unchecked)
        .on("watch", &path)?;
    let batches = stream::unfold((tree, news), async |(tree, news)| {
        let (changes, tree) = next_changes(tree, &news).await?;
        Some((stream::iter(changes), (tree, news)))
    });
    let events = batches.flatten().map(|Change { kind, path }| {
        Event::default().data(json!({"type": kind, "path": path.to_string_lossy()}).to_string())
    });
    Ok(sse::respond(events, ping_interval / 2))
}

/// `None` once the watched directory is gone.
async fn next_changes(mut tree: Tree, news: &Receiver) -> Option<(Vec<Change>, Tree)> {
    while !tree.is_over() {
        news.readable().await.ok()?;
        if let Ok(notices) = news.try_io(|| tree.read()) {
            // A new directory has to be walked.
            return spawn_blocking(move || (tree.interpret(notices), tree))
                .await
                .ok();
        }
    }
    None
}
