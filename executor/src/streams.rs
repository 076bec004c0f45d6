//! Serving the streams that the frontend opens: HTTP on the stream itself, or on a tether.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::AsyncBufReadExt;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use towline_shared::limits::LAST_DELIVERY;
use towline_shared::server::{self, Buffer};
use towline_shared::tunnel::tether::{Carried, Carrier, Opening, Tether};
use towline_shared::tunnel::{Buffers, Stream};

use crate::memory;
use crate::serve::Routes;
use crate::task;

/// It outlives each tunnel, and so do the tethers in it.
pub(crate) struct Streams {
    routes: Routes,
    pub(crate) buffers: Arc<Buffers>,
    stop: CancellationToken,
    requests: TaskTracker,
    /// Where to hand a stream that takes over from one that was cut.
    tethers: Mutex<HashMap<u128, mpsc::Sender<Stream>>>,
}

impl Streams {
    pub(crate) fn new(routes: Routes, stop: CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            routes,
            buffers: Buffers::of_executor(memory::budget()),
            stop,
            requests: TaskTracker::new(),
            tethers: Mutex::default(),
        })
    }

    pub(crate) fn accept(self: &Arc<Self>, stream: Stream) {
        self.requests.spawn(self.clone().serve(stream));
    }

    /// For after the stop. Returns once requests under way have finished or have had `grace`.
    pub(crate) async fn drain(&self, grace: Duration) {
        self.requests.close();
        let _ = timeout(grace, self.requests.wait()).await;
    }

    async fn serve(self: Arc<Self>, mut stream: Stream) {
        if !matches!(stream.fill_buf().await, Ok([Opening::MARK, ..])) {
            return server::serve(stream, self.routes.clone(), Buffer::Small, None, &self.stop)
                .await;
        }
        match Opening::read(&mut stream).await {
            Ok(opening) if opening.is_first => Box::pin(self.serve_tether(opening, stream)).await,
            Ok(opening) => {
                let tether = self.tethers.lock().get(&opening.id).cloned();
                let unwanted = match tether {
                    Some(tether) => tether.send(stream).await.err().map(|returned| returned.0),
                    None => Some(stream),
                };
                if let Some(stream) = unwanted {
                    Carrier::refuse(stream).await;
                }
            }
            Err(_) => {}
        }
    }

    async fn serve_tether(self: Arc<Self>, opening: Opening, stream: Stream) {
        let (tether, carrier) = Tether::new(opening.flow, &self.buffers);
        let (hand_over, successors) = mpsc::channel(1);
        self.tethers.lock().insert(opening.id, hand_over);
        let streams = self.clone();
        let carrying = task::spawn(async move {
            carry(carrier, stream, successors, opening.resume_timeout).await;
            streams.tethers.lock().remove(&opening.id);
        });
        let stop = self.stop_for_new_tether();
        server::serve(tether, self.routes.clone(), Buffer::Small, None, &stop).await;
        if self.stop.is_cancelled() {
            let _ = timeout(LAST_DELIVERY, carrying).await;
        }
    }

    /// One that comes after the stop gets time to bring its request, which may be for a connection
    /// that the work under way has made to the gateway.
    fn stop_for_new_tether(&self) -> CancellationToken {
        if !self.stop.is_cancelled() {
            return self.stop.clone();
        }
        let later = CancellationToken::new();
        let guard = later.clone().drop_guard();
        task::after(LAST_DELIVERY, move || drop(guard));
        later
    }
}

async fn carry(
    carrier: Carrier,
    mut stream: Stream,
    mut successors: mpsc::Receiver<Stream>,
    resume_timeout: Duration,
) {
    let mut is_first = true;
    loop {
        let next = tokio::select! {
            // The frontend may notice a cut first.
            next = successors.recv() => next,
            carried = carrier.carry(stream, is_first, Vec::new()) => match carried {
                Carried::ToTheEnd => None,
                Carried::UntilCut => timeout(resume_timeout, successors.recv()).await.ok().flatten(),
            },
        };
        let Some(next) = next else { return };
        (stream, is_first) = (next, false);
    }
}
