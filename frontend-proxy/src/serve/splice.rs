//! A WebSocket between a caller and a sandbox. Its frames pass unread.

use std::sync::Arc;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use towline_shared::limits::LINGER;
use towline_shared::websocket::Raw;

use super::audit::{Audit, Tally};
use crate::auth::Caller;

const SMALL_READ: usize = 4 * 1024;
const LARGE_READ: usize = 128 * 1024;

/// The callers' open WebSockets, which no listener waits for.
#[derive(Clone, Default)]
pub(crate) struct WebSockets(TaskTracker);

impl WebSockets {
    /// Joins the two once the caller's upgrade is done, until either ends or the token does. A cut
    /// closes the caller's connection without a close frame, which its client reports as a failure.
    pub(super) fn splice(
        &self,
        outer: OnUpgrade,
        inner: Raw,
        caller: Arc<Caller>,
        audit: Arc<Audit>,
    ) {
        self.0.spawn(async move {
            let Ok(outer) = outer.await else { return };
            let ((from_caller, to_caller), (from_sandbox, to_sandbox)) =
                (split(TokioIo::new(outer)), split(inner));
            let mut inward = std::pin::pin!(copy(from_caller, to_sandbox, audit.received()));
            let mut outward = std::pin::pin!(copy(from_sandbox, to_caller, audit.sent()));
            let both = async {
                // A WebSocket has no use for half a connection, so one end gives the other a deadline.
                tokio::select! {
                    ended = &mut inward => match ended {
                        Err(Broke::Reading) => {}
                        _ => drop(timeout(LINGER, outward).await),
                    },
                    ended = &mut outward => if ended.is_ok() {
                        let _ = timeout(LINGER, inward).await;
                    },
                }
            };
            tokio::select! {
                () = both => {}
                () = caller.lapsed() => {}
            }
        });
    }

    pub(crate) async fn ended(&self) {
        self.0.close();
        self.0.wait().await;
    }
}

pub(super) enum Broke {
    Reading,
    Writing,
}

pub(super) async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    tally: &Tally,
) -> Result<(), Broke> {
    // Most sockets are quiet, so the buffer grows only for one that fills it.
    let mut buffer = Vec::with_capacity(SMALL_READ);
    while from
        .read_buf(&mut buffer)
        .await
        .map_err(|_| Broke::Reading)?
        > 0
    {
        tally.add(buffer.len());
        to.write_all(&buffer).await.map_err(|_| Broke::Writing)?;
        to.flush().await.map_err(|_| Broke::Writing)?;
        let was_full = buffer.len() == buffer.capacity();
        buffer.clear();
        buffer.reserve_exact(if was_full { LARGE_READ } else { 0 });
    }
    tally.end();
    to.shutdown().await.map_err(|_| Broke::Writing)
}
