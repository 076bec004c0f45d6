//! The Unix socket at which containers with no network reach the frontend. It speaks only the tunnel's
//! handshake, so anyone may connect.

use std::convert::Infallible;
use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::time::sleep;

use super::{Admission, listener, pending_connections};
use crate::threads::Thread;

const RETRY: Duration = Duration::from_secs(5);

/// Takes the place of any socket at `path`, and again if another node's takes the place of this one.
pub(crate) async fn serve_socket(path: &Path, admission: &Arc<Admission>) -> Infallible {
    let identity = || {
        let found = fs::metadata(path).ok();
        found.map(|it| (it.ino(), it.ctime(), it.ctime_nsec()))
    };
    loop {
        let socket = match bind(path) {
            Ok(socket) => socket,
            Err(error) => {
                tracing::error!("cannot listen at {}: {error:#}", path.display());
                sleep(RETRY).await;
                continue;
            }
        };
        let own = identity();
        let replaced = async { while own == sleep(RETRY).map(|()| identity()).await {} };
        tokio::select! {
            never = accept(&socket, path, admission) => return never,
            () = replaced => {}
        }
    }
}

async fn accept(socket: &UnixListener, path: &Path, admission: &Arc<Admission>) -> Infallible {
    loop {
        let accepted = socket.accept().await;
        match accepted.and_then(|(stream, _)| stream.into_std()) {
            Ok(stream) => {
                let admission = admission.clone();
                let serve = async move {
                    if let Ok(stream) = UnixStream::from_std(stream) {
                        admission.serve_unix(stream).await;
                    }
                };
                Thread::next().spawn(Box::pin(pending_connections::watch(serve)));
            }
            Err(error) => listener::recover(&error, &path.display().to_string()).await,
        }
    }
}

fn bind(path: &Path) -> anyhow::Result<UnixListener> {
    let (folder, name) = path
        .parent()
        .zip(path.file_name())
        .context("it has no folder")?;
    // A socket's path may have only 107 bytes, and the folder's own may have more.
    let opened = File::open(folder)?;
    let short = Path::new("/proc/self/fd").join(opened.as_raw_fd().to_string());
    let _ = fs::remove_file(path);
    let socket = UnixListener::bind(short.join(name))?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(socket)
}
