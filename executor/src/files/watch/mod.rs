//! Following the changes to a directory or a file. They are read only as fast as the caller takes
//! them, so the kernel's own queue is the bound, and its overflow is passed on.

mod batch;
mod change;
mod shared_path;
mod tree;

use futures_util::{Stream, StreamExt, stream};
use tokio::net::unix::pipe::Receiver;
use towline_shared::ApiError;
use towline_shared::api::files::{Watch, WatchEvent};

use super::os_error::OnPath;
use super::path::AbsolutePath;
use crate::users::User;
use batch::Batch;
pub(crate) use change::{Change, Detail, Kind};
use tree::Tree;

/// Enough to empty a full queue of the kernel's, and few enough to end beside a writer that never stops.
const MAX_PENDING_BATCHES: usize = 1024;

pub(crate) struct Watcher {
    tree: Tree,
    /// Only for its readiness, which is all that a pipe and an inotify descriptor have in common.
    readiness: Receiver,
    user: User,
}

pub(crate) async fn watch(
    request: Watch,
    user: User,
) -> Result<impl Stream<Item = WatchEvent> + Send, ApiError> {
    let path = AbsolutePath::resolve(&request.path.0, &user).await?;
    let watcher = Watcher::start(path, request.recursive, Detail::Coarse).await?;
    Ok(watcher.changes().map(WatchEvent::from))
}

impl Watcher {
    /// Returns once every watch is set, so no later change is missed.
    pub(crate) async fn start(
        path: AbsolutePath,
        is_recursive: bool,
        detail: Detail,
    ) -> Result<Self, ApiError> {
        let (root, user) = (path.clone(), path.user());
        let tree = user.spawn_blocking(move || Tree::watch(&root, is_recursive, detail));
        let tree = tree.await?.on_existing("watch", &path)?;
        let readiness = tree
            .duplicate()
            .and_then(Receiver::from_owned_fd_unchecked)
            .on("watch", &path)?;
        Ok(Self {
            tree,
            readiness,
            user,
        })
    }

    pub(crate) fn changes(self) -> impl Stream<Item = Change> + Send {
        let batches = stream::unfold(self, async |watcher| {
            let (batch, tree) = next_batch(watcher.tree, &watcher.readiness, &watcher.user).await?;
            Some((batch.changes(tree.given()), Self { tree, ..watcher }))
        });
        batches.flatten()
    }

    /// Hands over the changes that have been made so far, and waits for none. It blocks.
    pub(crate) fn take_pending(&mut self, take: &mut dyn FnMut(Change)) {
        let tree = &mut self.tree;
        for _ in 0..MAX_PENDING_BATCHES {
            if tree.is_over() || (!tree.has_notices() && tree.read().is_err()) {
                break;
            }
            self.user
                .run(|| tree.interpret())
                .hand_over(tree.given(), take);
        }
    }
}

/// `None` once the watched directory is gone.
async fn next_batch(mut tree: Tree, readiness: &Receiver, user: &User) -> Option<(Batch, Tree)> {
    if tree.is_over() {
        return None;
    }
    while !tree.has_notices() {
        readiness.readable().await.ok()?;
        let _ = readiness.try_io(|| tree.read());
    }
    // A new directory has to be walked.
    user.spawn_blocking(move || (tree.interpret(), tree))
        .await
        .ok()
}
