//! Following the changes to a directory or a file. They are read only as fast as the caller takes
//! them, so the kernel's own queue is the bound, and its overflow is passed on.

mod batch;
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
use tree::Tree;

/// Returns once every watch is set, so no later change is missed.
pub(crate) async fn watch(
    request: Watch,
    user: User,
) -> Result<impl Stream<Item = WatchEvent> + Send, ApiError> {
    let (path, recursive) = (
        AbsolutePath::resolve(&request.path.0, &user).await?,
        request.recursive,
    );
    let root = path.clone();
    let tree = user
        .spawn_blocking(move || Tree::watch(&root, recursive).on_existing("watch", &root))
        .await??;
    // Only for its readiness, which is all that a pipe and an inotify descriptor have in common.
    let readiness = tree
        .duplicate()
        .and_then(Receiver::from_owned_fd_unchecked)
        .on("watch", &path)?;
    let batches = stream::unfold((tree, readiness, user), async |(tree, readiness, user)| {
        let (batch, tree) = next_batch(tree, &readiness, &user).await?;
        Some((batch.events(tree.given()), (tree, readiness, user)))
    });
    Ok(batches.flatten())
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
