//! The connections to ports that are kept for the next request.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use hyper::client::conn::http1::SendRequest;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::task;

/// Servers close an idle connection after 2 s or more, so a request does not meet that close.
const LIFETIME: Duration = Duration::from_secs(1);

const MAX_FOR_A_PORT: usize = 128;

#[derive(Clone, Default)]
pub(super) struct Kept(Arc<Mutex<HashMap<u16, Port>>>);

#[derive(Default)]
struct Port {
    /// The oldest first. One may still be bringing its last answer's body.
    connections: VecDeque<(SendRequest<Body>, Instant)>,
    /// Each [`Pause`] holds a clone.
    pauses: Arc<()>,
}

/// While it lasts, no connection to its port is kept.
pub(super) struct Pause {
    _counted: Arc<()>,
}

impl Kept {
    pub(super) fn take(&self, port: u16) -> Option<SendRequest<Body>> {
        let mut ports = self.0.lock();
        let connections = &mut ports.get_mut(&port)?.connections;
        let ready = connections.iter().rposition(|(each, _)| each.is_ready())?;
        let (connection, since) = connections.remove(ready)?;
        (since.elapsed() < LIFETIME).then_some(connection)
    }

    pub(super) fn keep(&self, port: u16, connection: SendRequest<Body>) {
        self.with_port(port, |kept| {
            if Arc::strong_count(&kept.pauses) == 1 {
                kept.connections.push_back((connection, Instant::now()));
            }
            if kept.connections.len() > MAX_FOR_A_PORT {
                kept.connections.pop_front();
            }
        });
    }

    /// Lets go of the port's connections, for a server that takes only one at a time.
    pub(super) fn pause(&self, port: u16) -> Pause {
        self.with_port(port, |kept| {
            kept.connections.clear();
            Pause {
                _counted: kept.pauses.clone(),
            }
        })
    }

    fn with_port<T>(&self, port: u16, change: impl FnOnce(&mut Port) -> T) -> T {
        let mut ports = self.0.lock();
        change(ports.entry(port).or_insert_with(|| {
            task::spawn(self.clone().expire(port));
            Port::default()
        }))
    }

    async fn expire(self, port: u16) {
        loop {
            sleep(LIFETIME / 2).await;
            let mut ports = self.0.lock();
            let Some(kept) = ports.get_mut(&port) else {
                return;
            };
            kept.connections
                .retain(|(_, since)| since.elapsed() < LIFETIME);
            if kept.connections.is_empty() && Arc::strong_count(&kept.pauses) == 1 {
                ports.remove(&port);
                return;
            }
        }
    }
}
