//! A listener in the sandbox whose connections go to the client.

use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::DropGuard;
use towline_shared::api::Feature;
use towline_shared::api::listeners::Listening;
use towline_shared::{ApiError, Reason};

use super::FAREWELL;
use super::reverse::{Reverse, Target};
use crate::sandbox::{Arrivals, Slot};

/// One whose connections are not taken yet.
pub(super) struct Bound {
    pub(super) address: Listening,
    arrivals: Arrivals,
    slot: Option<Slot>,
}

/// It ends when this is dropped, or with the SSH connection. Connections that it took go on.
pub(super) struct Listener {
    closing: DropGuard,
    task: JoinHandle<()>,
}

impl Bound {
    /// On `port` of the sandbox's loopback, or without one on a new Unix socket.
    pub(super) async fn new(reverse: &Reverse, port: Option<u16>) -> Result<Self, ApiError> {
        let (slot, sandbox) = (reverse.context.slot()?, reverse.context.sandbox());
        // This waits for the tunnel, and for a sandbox that has to be woken.
        sandbox.has(Feature::LISTENERS).await?;
        let wait = 2 * reverse.limits.tunnel_wait;
        let late = |_| ApiError::new(Reason::PortFailed, "the sandbox did not listen in time");
        let (address, arrivals) = timeout(wait, sandbox.listen(port)).await.map_err(late)??;
        Ok(Self {
            address,
            arrivals,
            slot,
        })
    }

    pub(super) fn serve(self, reverse: Arc<Reverse>, target: Target) -> Listener {
        let (mut arrivals, slot) = (self.arrivals, self.slot);
        let closing = reverse.ended.child_token();
        let guard = closing.clone().drop_guard();
        let task = tokio::spawn(async move {
            let take = async {
                let payer = &reverse.context.login.caller;
                while let Some((waiting, place)) = arrivals.next(payer).await {
                    reverse.serve(&target, waiting, place).await;
                }
                // SSH has no other way to say so, and `ssh -N -R` would go on as if it worked.
                if let Target::Forward { port, .. } = target {
                    let reason = format!("the sandbox's listener on port {port} was lost");
                    reverse.disconnect(reason).await;
                }
            };
            if closing.run_until_cancelled(take).await.is_none() {
                let _ = timeout(FAREWELL, arrivals.close()).await;
            }
            drop(slot);
        });
        Listener {
            closing: guard,
            task,
        }
    }
}

impl Listener {
    pub(super) fn is_lost(&self) -> bool {
        self.task.is_finished()
    }

    /// Returns once its address is free again, unless the sandbox is slow to say so.
    pub(super) async fn close(self) {
        drop(self.closing);
        let _ = self.task.await;
    }
}

/// For an executor that bound the other kind of address.
pub(super) fn wrong_address() -> ApiError {
    let message = "the sandbox listens on another kind of address than it was asked to";
    ApiError::new(Reason::BadExecutorAnswer, message)
}
