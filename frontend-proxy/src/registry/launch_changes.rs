//! Hearing that a launch has changed, on this node or another.

use std::time::Duration;

use tokio::sync::broadcast::{Receiver, Sender};
use tokio::time::timeout;
use towline_shared::InstanceId;

use super::{News, Registry};

/// How often one who waits reads the row anyway, since news can be lost.
const LOOK_AGAIN: Duration = Duration::from_millis(500);

pub(super) fn channel() -> Sender<InstanceId> {
    Sender::new(1024)
}

/// Take it before reading a row, so that no change falls between the two.
pub(crate) struct LaunchChanges(Receiver<InstanceId>);

impl Registry {
    pub(crate) fn launch_changes(&self) -> LaunchChanges {
        LaunchChanges(self.launch_changes.subscribe())
    }

    pub(crate) async fn tell_of_launch(&self, instance: InstanceId) {
        self.hear_of_launch(instance);
        self.announce(&News::Launch { instance }).await;
    }

    pub(crate) fn hear_of_launch(&self, instance: InstanceId) {
        let _ = self.launch_changes.send(instance);
    }
}

impl LaunchChanges {
    /// `None` if some were missed.
    pub(crate) async fn next(&mut self) -> Option<InstanceId> {
        self.0.recv().await.ok()
    }

    /// Returns when the launch of `id`, or a snapshot of it, may have changed.
    pub(crate) async fn of(&mut self, id: InstanceId) {
        let changed = async { while self.next().await.is_some_and(|other| other != id) {} };
        let _ = timeout(LOOK_AGAIN, changed).await;
    }
}
