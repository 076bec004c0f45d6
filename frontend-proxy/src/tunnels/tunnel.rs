//! One executor's tunnel, and the streams that are kept on it for the next request.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::task::TaskTracker;
use towline_shared::api::Feature;
use towline_shared::tunnel::handshake::Hello;
use towline_shared::tunnel::{Flow, Goodbye, Opener, Pulse, Stream};
use towline_shared::{ApiError, InstanceId, Reason};

use super::activity::Activity;
use super::exchange::{BorrowedStream, HttpStream, Shelf};
use super::room::{Lane, Permit, Room};
use super::setup::Setup;
use crate::threads::Thread;

/// Each kept stream holds buffers at both ends.
const MAX_IDLE: usize = 64;
const RETIRE_EVERY: Duration = Duration::from_secs(10);

/// A new stream, with nothing on it.
pub(crate) struct Opened {
    pub(crate) stream: Stream,
    pub(crate) boot_id: String,
    pub(crate) flow: Flow,
    pub(crate) permit: Permit,
}

/// A tunnel's tenant. A warm sandbox has none until it is claimed.
pub(crate) struct Owner(pub(crate) OnceLock<String>);

impl Owner {
    pub(crate) fn new(tenant: String) -> Self {
        Self(match tenant.is_empty() {
            true => OnceLock::new(),
            false => tenant.into(),
        })
    }
}

pub(crate) struct Tunnel {
    instance: InstanceId,
    owner: Owner,
    version: String,
    features: Vec<Feature>,
    boot_id: String,
    /// Higher for each later tunnel of the instance.
    epoch: i64,
    /// The requests from other nodes that could not go on over another tunnel.
    guests: TaskTracker,
    opener: Opener,
    pulse: Pulse,
    /// Where its driver runs.
    thread: Thread,
    room: Room,
    setup: Setup,
    idle: Mutex<Idle>,
}

/// What is kept for the next request.
#[derive(Default)]
struct Idle {
    streams: Vec<HttpStream>,
    /// Those that have served a port. Each still holds its place in the room.
    tethers: Vec<HttpStream>,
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
            owner: Owner::new(tenant),
            version: hello.version.clone(),
            features: hello.features.clone(),
            boot_id: hello.boot_id.clone(),
            epoch,
            guests: TaskTracker::new(),
            opener,
            pulse,
            thread: Thread::current(),
            room: Room::new(max_streams.into()),
            setup: Setup::default(),
            idle: Mutex::default(),
        })
    }

    pub(crate) fn owner(&self) -> &Owner {
        &self.owner
    }

    pub(crate) fn setup(&self) -> &Setup {
        &self.setup
    }

    pub(crate) fn activity(&self) -> &Activity {
        &self.room.activity
    }

    /// Takes no more requests, if none has been open for `time`. The caller must then close it.
    pub(crate) fn turn_away_if_idle(&self, time: Duration) -> bool {
        // One that has been cut says nothing of its successor.
        let is_idle = !self.is_closed() && self.room.activity.end_if_idle(time);
        if is_idle {
            self.turn_away();
        }
        is_idle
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
    pub(crate) async fn borrow_stream(self: Arc<Self>, lane: Lane) -> Option<BorrowedStream> {
        let permit = self.permit(lane).await?;
        let mut kept = std::iter::from_fn(|| self.idle.lock().streams.pop());
        let stream = match kept.find_map(HttpStream::if_ready) {
            Some(stream) => stream,
            None => HttpStream::new(self.opener.open()?).await?,
        };
        Some(BorrowedStream::new(stream, Some(permit)).kept_in(self, Shelf::Streams))
    }

    /// A tether that has served a port, if one is kept.
    pub(crate) async fn borrow_tether(self: &Arc<Self>) -> Option<BorrowedStream> {
        self.thread.join().await;
        let mut kept = std::iter::from_fn(|| self.idle.lock().tethers.pop());
        let tether = kept.find_map(HttpStream::if_ready)?;
        tether.busy.upgrade()?.resume().then_some(())?;
        Some(BorrowedStream::new(tether, None).kept_in(self.clone(), Shelf::Tethers))
    }

    /// Waits its turn for a stream with nothing on it.
    pub(crate) async fn open(&self, lane: Lane) -> Option<Opened> {
        let permit = self.permit(lane).await?;
        Some(Opened {
            stream: self.opener.open()?,
            boot_id: self.boot_id.clone(),
            flow: Flow::of(&self.features),
            permit,
        })
    }

    async fn permit(&self, lane: Lane) -> Option<Permit> {
        self.thread.join().await;
        if matches!(lane, Lane::Commands | Lane::Agent) {
            self.setup.finished().await;
        }
        if self.room.is_full() {
            let _let_go = std::mem::take(&mut self.idle.lock().tethers);
        }
        self.room.enter(lane).await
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

    pub(super) fn keep(&self, stream: HttpStream, shelf: Shelf) {
        let idle = &mut *self.idle.lock();
        let kept = match shelf {
            Shelf::Streams => &mut idle.streams,
            Shelf::Tethers if self.room.is_full() => return,
            Shelf::Tethers => &mut idle.tethers,
        };
        if kept.len() < MAX_IDLE && !self.is_closed() {
            stream.busy.upgrade().inspect(|busy| busy.pause());
            kept.push(stream);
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
        let idle = self.idle.lock().tethers.len();
        self.room.in_use().saturating_sub(idle)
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
        self.setup.finish();
        self.opener.close(goodbye);
        let _let_go = std::mem::take(&mut *self.idle.lock());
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
