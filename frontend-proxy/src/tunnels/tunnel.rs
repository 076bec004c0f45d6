//! One executor's tunnel, and the streams that are kept on it for the next request.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::TaskTracker;
use towline_shared::api::Feature;
use towline_shared::tunnel::handshake::Hello;
use towline_shared::tunnel::{Goodbye, Opener, Pulse, Stream};
use towline_shared::{ApiError, InstanceId, Reason};

use super::exchange::{BorrowedStream, HttpStream};

/// Each kept stream holds buffers at both ends.
const MAX_IDLE: usize = 64;
const RETIRE_EVERY: Duration = Duration::from_secs(10);

/// Streams beyond the cap that only requests to stop work may use, so that they never queue behind
/// the work that they would stop.
const RESERVED_STREAMS: usize = 4;

/// Which streams a request may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Priority {
    Ordinary,
    Urgent,
}

/// A new stream, with nothing on it.
pub(crate) struct Opened {
    pub(crate) stream: Stream,
    pub(crate) boot_id: String,
    pub(crate) permit: OwnedSemaphorePermit,
}

pub(crate) struct Tunnel {
    instance: InstanceId,
    tenant: String,
    version: String,
    features: Vec<Feature>,
    boot_id: String,
    /// Higher for each later tunnel of the instance.
    epoch: i64,
    /// The requests from other nodes that could not go on over another tunnel.
    guests: TaskTracker,
    opener: Opener,
    pulse: Pulse,
    /// A permit for each request. With the idle ones, this caps the streams.
    room: Arc<Semaphore>,
    reserve: Arc<Semaphore>,
    permits: usize,
    idle: Mutex<Vec<HttpStream>>,
}

impl Tunnel {
    pub(crate) fn new(
        hello: &Hello,
        tenant: String,
        epoch: i64,
        opener: Opener,
        pulse: Pulse,
        max_streams: u16,
    ) -> Arc<Self> {
        Arc::new(Self {
            instance: hello.instance,
            tenant,
            version: hello.version.clone(),
            features: hello.features.clone(),
            boot_id: hello.boot_id.clone(),
            epoch,
            guests: TaskTracker::new(),
            opener,
            pulse,
            room: Arc::new(Semaphore::new(max_streams.into())),
            reserve: Arc::new(Semaphore::new(RESERVED_STREAMS)),
            permits: usize::from(max_streams) + RESERVED_STREAMS,
            idle: Mutex::default(),
        })
    }

    pub(crate) fn tenant(&self) -> &str {
        &self.tenant
    }

    pub(crate) fn version(&self) -> &str {
        &self.version
    }

    /// The time since the executor was last heard.
    pub(crate) fn silence(&self) -> Duration {
        self.pulse.last().elapsed()
    }

    pub(crate) fn require(&self, feature: Feature) -> Result<(), ApiError> {
        require(feature, &self.features, &self.version)
    }

    /// Waits its turn for a stream. `None` means that the tunnel has ended.
    pub(crate) async fn borrow_stream(
        self: Arc<Self>,
        priority: Priority,
    ) -> Option<BorrowedStream> {
        let permit = self.permit(priority).await?;
        let mut kept = std::iter::from_fn(|| self.idle.lock().pop());
        let stream = match kept.find_map(HttpStream::if_ready) {
            Some(stream) => stream,
            None => HttpStream::new(self.opener.open().await?).await?,
        };
        Some(BorrowedStream::new(stream, self, permit))
    }

    /// The same for a stream that will not be kept.
    pub(crate) async fn open(&self, priority: Priority) -> Option<Opened> {
        let permit = self.permit(priority).await?;
        Some(Opened {
            stream: self.opener.open().await?,
            boot_id: self.boot_id.clone(),
            permit,
        })
    }

    async fn permit(&self, priority: Priority) -> Option<OwnedSemaphorePermit> {
        tokio::select! {
            biased;
            permit = self.room.clone().acquire_owned() => permit.ok(),
            permit = self.reserve.clone().acquire_owned(), if priority == Priority::Urgent => permit.ok(),
        }
    }

    pub(crate) fn epoch(&self) -> i64 {
        self.epoch
    }

    pub(crate) fn guests(&self) -> &TaskTracker {
        &self.guests
    }

    /// Opens no more streams.
    pub(super) fn turn_away(&self) {
        self.room.close();
    }

    pub(super) fn keep(&self, stream: HttpStream) {
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE {
            idle.push(stream);
        }
    }

    /// Lets go of kept streams now and then. A busy tunnel soon opens others, and an idle one
    /// then costs almost nothing.
    pub(crate) async fn retire_idle_streams(&self) -> Infallible {
        loop {
            tokio::time::sleep(RETIRE_EVERY).await;
            let _retired = std::mem::take(&mut *self.idle.lock());
        }
    }

    pub(super) fn streams_in_use(&self) -> usize {
        self.permits - self.room.available_permits() - self.reserve.available_permits()
    }

    pub(crate) fn instance(&self) -> InstanceId {
        self.instance
    }

    pub(crate) fn boot_id(&self) -> &str {
        &self.boot_id
    }

    /// Turns away those who wait for a stream, and ends the tunnel.
    pub(crate) fn close(&self, goodbye: Option<Goodbye>) {
        self.room.close();
        self.opener.close(goodbye);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.room.is_closed() || self.opener.has_ended()
    }

    pub(super) async fn ended(&self) {
        self.opener.ended().await;
    }
}

/// Refuses unless `feature` is among those that an executor of that version `has`.
pub(crate) fn require(feature: Feature, has: &[Feature], version: &str) -> Result<(), ApiError> {
    if has.contains(&feature) {
        return Ok(());
    }
    let message = format!(
        "this sandbox's executor ({version}) lacks {}; upgrade it",
        feature.name()
    );
    Err(ApiError::new(Reason::ExecutorTooOld, message))
}
