//! Connections that begin in a sandbox: those of the gateway, and of SSH's remote and agent forwarding.
//! The sandbox only says that one waits. Their number and rate are limited here, for each instance.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::codec::{FramedRead, LinesCodec};
use towline_shared::api::listeners::{
    ACCEPT, Accept, LISTEN, Listen, Listening, MAX_NOTICE, WATCH_GATEWAY, Waiting,
};
use towline_shared::websocket::Raw;
use towline_shared::{ApiError, InstanceId, Reason};

use super::fault::unacceptable;
use super::{Sandbox, Sandboxes, Slot};
use crate::auth::Caller;

/// How much of its rate a quiet sandbox saves up.
const BURST: Duration = Duration::from_secs(2);
/// How long a connection waits for another to end before it is refused.
const PLACE_WAIT: Duration = Duration::from_secs(2);
/// Each lookup of a name takes a thread until the resolver gives up, so an instance has few at a time.
const MAX_LOOKUPS: usize = 8;

#[derive(Default)]
pub(super) struct Allowances(Mutex<HashMap<InstanceId, Weak<Allowance>>>);

/// What one instance may open.
pub(crate) struct Allowance {
    sandboxes: Arc<Sandboxes>,
    instance: InstanceId,
    most: usize,
    places: Arc<Semaphore>,
    lookups: Arc<Semaphore>,
    /// When it will have paid for all that it has begun.
    paid_at: Mutex<Instant>,
}

/// The connections that wait at a listener. Dropping it ends a listener that was made for it.
pub(crate) struct Arrivals {
    notices: FramedRead<Raw, LinesCodec>,
    allowance: Arc<Allowance>,
    was_full: bool,
}

/// A connection's place in its instance's limit and its tenant's quota, until its last clone is dropped.
#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) allowance: Arc<Allowance>,
    _taken: Arc<(OwnedSemaphorePermit, Option<Slot>)>,
}

impl Sandbox {
    /// Listens on `port` of the sandbox's loopback, or without one on a new Unix socket.
    pub(crate) async fn listen(
        &self,
        port: Option<u16>,
    ) -> Result<(Listening, Arrivals), ApiError> {
        let mut arrivals = self.arrivals(self.open(&LISTEN, &Listen { port }).await?);
        let listening = timeout(self.sandboxes.limits.tunnel_wait, arrivals.read()).await;
        let listening = listening.ok().flatten();
        let listening = listening.ok_or_else(|| unacceptable("a listener with no address"))?;
        Ok((listening, arrivals))
    }

    pub(crate) async fn watch_gateway(&self) -> Result<Arrivals, ApiError> {
        Ok(self.arrivals(self.open(&WATCH_GATEWAY, &()).await?))
    }

    /// For [`accept`](Self::accept). A stream keeps its buffers until the executor has confirmed its
    /// end, so the place stays taken until then.
    pub(crate) fn holding(self, place: Option<Place>) -> Self {
        Self { place, ..self }
    }

    /// Dropping the stream closes the connection, which is how one is refused.
    pub(crate) async fn accept(&self, waiting: &Waiting) -> Result<Raw, ApiError> {
        let connection = waiting.connection;
        let (accept, wait) = (Accept { connection }, self.sandboxes.limits.tunnel_wait);
        let opened = timeout(wait * 2, self.open(&ACCEPT, &accept)).await;
        opened.map_err(|_| unacceptable("nothing for a connection that it announced"))?
    }

    fn arrivals(&self, stream: Raw) -> Arrivals {
        let codec = LinesCodec::new_with_max_length(MAX_NOTICE);
        Arrivals {
            notices: FramedRead::with_capacity(stream, codec, MAX_NOTICE),
            allowance: self.allowance(),
            was_full: false,
        }
    }

    fn allowance(&self) -> Arc<Allowance> {
        let mut all = self.sandboxes.allowances.0.lock();
        if let Some(known) = all.get(&self.instance).and_then(Weak::upgrade) {
            return known;
        }
        let limits = &self.sandboxes.limits;
        // One sandbox must not be able to use up its tenant's quota.
        let share = limits.max_tenant_streams.map(|quota| quota.div_ceil(2));
        let most = share
            .unwrap_or(u32::MAX)
            .min(limits.max_outbound_connections.into()) as usize;
        let allowance = Arc::new(Allowance {
            sandboxes: self.sandboxes.clone(),
            instance: self.instance,
            lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)),
            most,
            places: Arc::new(Semaphore::new(most)),
            paid_at: Mutex::new(Instant::now()),
        });
        all.insert(self.instance, Arc::downgrade(&allowance));
        allowance
    }
}

impl Arrivals {
    /// The next connection, once the instance's rate allows it, with its place or the reason that it
    /// has none. It counts against the quota of `payer`'s tenant. `None` means that the listener is gone.
    pub(crate) async fn next(
        &mut self,
        payer: &Caller,
    ) -> Option<(Waiting, Result<Place, ApiError>)> {
        let waiting = self.read().await?;
        let allowance = &self.allowance;
        allowance.pace().await;
        // While it stays full, the rest of the queue is not made to wait for each one's refusal.
        let wait = if self.was_full {
            Duration::ZERO
        } else {
            PLACE_WAIT
        };
        let place = timeout(wait, allowance.places.clone().acquire_owned()).await;
        self.was_full = place.is_err();
        let Ok(Ok(place)) = place else {
            let most = allowance.most;
            let message = format!("the sandbox has all of its {most} outbound connections open");
            return Some((
                waiting,
                Err(ApiError::new(Reason::TooManyConnections, message)),
            ));
        };
        let place = allowance.sandboxes.slot(payer).map(|slot| Place {
            allowance: allowance.clone(),
            _taken: Arc::new((place, slot)),
        });
        Some((waiting, place))
    }

    /// Returns when the executor has closed a listener that was made for this.
    pub(crate) async fn close(mut self) {
        let stream = self.notices.get_mut();
        if stream.shutdown().await.is_ok() {
            let _ = copy(stream, &mut sink()).await;
        }
    }

    async fn read<T: DeserializeOwned>(&mut self) -> Option<T> {
        serde_json::from_str(&self.notices.next().await?.ok()?).ok()
    }
}

impl Allowance {
    /// Waits for the instance's turn to begin one more connection or request.
    pub(crate) async fn pace(&self) {
        let cost = Duration::from_secs(1) / self.sandboxes.limits.max_outbound_rate;
        let now = Instant::now();
        let paid_at = {
            let mut paid_at = self.paid_at.lock();
            *paid_at = now.max(*paid_at) + cost;
            *paid_at
        };
        if paid_at > now + BURST {
            sleep_until(paid_at - BURST).await;
        }
    }

    /// Waits for the instance's turn to look up a name, which lasts until the result is dropped.
    pub(crate) async fn turn_to_look_up(self: &Arc<Self>) -> impl Send + use<> {
        (self.lookups.clone().acquire_owned().await, self.clone())
    }
}

/// A new listener or tunnel must not bring a new burst, so what is owed is remembered until it is paid.
impl Drop for Arrivals {
    fn drop(&mut self) {
        let (allowance, paid_at) = (self.allowance.clone(), *self.allowance.paid_at.lock());
        if paid_at > Instant::now() {
            tokio::spawn(async move {
                sleep_until(paid_at).await;
                drop(allowance);
            });
        }
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        let (id, mut all) = (self.instance, self.sandboxes.allowances.0.lock());
        if all.get(&id).is_some_and(|known| known.strong_count() == 0) {
            all.remove(&id);
        }
    }
}
