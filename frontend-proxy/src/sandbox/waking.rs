//! Waking a sandbox that stopped when it was idle, and giving its programs time to listen.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};
use towline_shared::api::ports::LIST;
use towline_shared::{ApiError, InstanceId};

use super::{Sandbox, Sandboxes};
use crate::auth::Caller;

const PORT_POLL: Duration = Duration::from_millis(50);

/// The sandboxes that this node has woken, each with the time until which its ports are waited for.
#[derive(Default)]
pub(super) struct Woken(Mutex<HashMap<InstanceId, Instant>>);

impl Sandboxes {
    pub(super) async fn wake(&self, caller: &Caller, id: InstanceId) -> Result<(), ApiError> {
        // Before, too, for the requests that come between its tunnel and the end of its boot.
        self.note_woken(id);
        self.lives.wake(caller, id).await?;
        self.note_woken(id);
        Ok(())
    }

    fn note_woken(&self, id: InstanceId) {
        let (now, mut woken) = (Instant::now(), self.woken.0.lock());
        woken.retain(|_, until| *until > now);
        woken.insert(id, now + self.limits.tunnel_wait);
    }
}

impl Sandbox {
    /// The wait for `port` to listen, if the sandbox has only just woken. It asks and does not connect,
    /// since a server may take only one connection.
    pub(super) fn port_wait(&self, port: u16) -> Option<BoxFuture<'_, ()>> {
        let until = self.sandboxes.woken.0.lock().get(&self.instance).copied();
        let until = until.filter(|&until| until > Instant::now())?;
        let listens = async move {
            while let Ok(Ok(list)) = self.call(&LIST, &[], &(), HeaderMap::new(), &()).await
                && !list.ports.iter().any(|found| found.port.get() == port)
            {
                sleep(PORT_POLL).await;
            }
        };
        Some(timeout_at(until, listens).map(drop).boxed())
    }
}
