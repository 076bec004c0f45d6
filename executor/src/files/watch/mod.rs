//! Following the changes to a directory or a file. They are read only as fast as the caller takes
//! them, so the kernel's own queue is the bound, and its overflow is passed on.

mod batch;
mod shared_path;
mod tree;

use futures_util::{Stream, StreamExt, stream};
use tokio::net::unix::pipe::Receiver;
use tokio::task::spawn_blocking;
use towline_shared::ApiError;
use towline_shared::api::files::{Watch, WatchEvent};

use super::os_error::OnPath;
use super::path::AbsolutePath;
use batch::Batch;
use tree::Tree;

/// Returns once every watch is set, so no later change is missed.
pub(crate) async fn watch(
    request: Watch,
) -> Result<impl Stream<Item = WatchEvent> + Send, ApiError> {
    let (path, recursive) = (
        AbsolutePath::resolve(&request.path.0).await?,
        request.recursive,
    );
    let root = path.clone();
    let tree =
        spawn_blocking(move || Tree::watch(&root, recursive).on_existing("watch", &root)).await??;
    // Only for its readiness, which is all that a pipe and an inotify descriptor have in common.
    let readiness = tree
        .duplicate()
        .and_then(Receiver::from_owned_fd_unchecked)
        .on("watch", &path)?;
    let batches = stream::unfold((tree, readiness), async |(tree, readiness)| {
        let (batch, tree) = next_batch(tree, &readiness).await?;
        Some((batch.events(tree.given()), (tree, readiness)))
    });
    Ok(batches.flatten())
}

/// `None` once the watched directory is gone.
async fn next_batch(mut tree: Tree, readiness: &Receiver) -> Option<(Batch, Tree)> {
    if tree.is_over() {
        return None;
    }
    while !tree.has_notices() {
        readiness.readable().await.ok()?;
        let _ = readiness.try_io(|| tree.read());
    }
    // A new directory has to be walked.
    spawn_blocking(move || (tree.interpret(), tree)).await.ok()
}
