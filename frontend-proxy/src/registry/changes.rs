//! Hearing that an instance's launch or gateway has changed, on this node or another.

use std::time::Duration;

use tokio::sync::broadcast::{Receiver, Sender};
use tokio::time::timeout;
use towline_shared::InstanceId;

use super::{News, Registry};

/// How often one who waits for a launch reads its row anyway, since news can be lost.
const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// `None` stands for every instance.
pub(super) type Channel = Sender<Option<InstanceId>>;

pub(super) fn channel() -> Channel {
    Sender::new(1024)
}

/// Take it before reading a row, so that no change falls between the two.
pub(crate) struct Changes(Receiver<Option<InstanceId>>);

impl Registry {
    /// A snapshot's changes count as those of its instance's launch.
    pub(crate) fn launch_changes(&self) -> Changes {
        Changes(self.launch_changes.subscribe())
    }

    pub(crate) async fn tell_of_launch(&self, instance: InstanceId) {
        self.hear_of_launch(instance);
        self.announce(&News::Launch { instance }).await;
    }

    pub(crate) fn hear_of_launch(&self, instance: InstanceId) {
        let _ = self.launch_changes.send(Some(instance));
    }

    pub(crate) fn gateway_changes(&self) -> Changes {
        Changes(self.gateway_changes.subscribe())
    }

    pub(crate) async fn tell_of_gateway(&self, instance: InstanceId) {
        self.hear_of_gateway(Some(instance));
        self.announce(&News::Gateway { instance }).await;
    }

    /// `None` if any may have changed.
    pub(crate) fn hear_of_gateway(&self, instance: Option<InstanceId>) {
        let _ = self.gateway_changes.send(instance);
    }
}

impl Changes {
    /// `None` if any may have changed, as when some changes were missed.
    pub(crate) async fn next(&mut self) -> Option<InstanceId> {
        self.0.recv().await.ok().flatten()
    }

    /// Returns when that of `id` may have changed.
    pub(crate) async fn of(&mut self, id: InstanceId) {
        while self.next().await.is_some_and(|other| other != id) {}
    }

    /// The same, or after a short while.
    pub(crate) async fn of_or_soon(&mut self, id: InstanceId) {
        let _ = timeout(LOOK_AGAIN, self.of(id)).await;
    }
}
