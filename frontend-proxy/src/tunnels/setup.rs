//! Keeping commands and turns back until an executor has been told of its gateway.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Setup {
    is_pending: AtomicBool,
    done: Notify,
    changed: Notify,
}

impl Setup {
    /// The instance's gateway has changed, or has yet to be set up.
    pub(crate) fn change(&self) {
        self.changed.notify_one();
    }

    pub(crate) async fn changed(&self) {
        self.changed.notified().await;
    }

    pub(crate) fn begin(&self) {
        self.is_pending.store(true, SeqCst);
        self.change();
    }

    pub(crate) fn finish(&self) {
        self.is_pending.store(false, SeqCst);
        self.done.notify_waiters();
    }

    pub(super) async fn finished(&self) {
        let done = self.done.notified();
        if self.is_pending.load(SeqCst) {
            done.await;
        }
    }
}
