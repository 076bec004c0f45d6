//! The streams that a tunnel may have open, and those that are kept back for each kind of request.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use towline_shared::api::{Access, Route, Scope, Transport};

/// What each lane can always have, however many streams the others hold.
const KEPT_BACK: usize = 16;

/// A kind of request. A hop sends it as its number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    Files = 0,
    /// Asking how the sandbox is, and stopping work, which must never queue behind that work.
    Control = 1,
    Agent = 2,
    Commands = 3,
    Ports = 4,
}

pub(super) struct Room {
    shared: Arc<Semaphore>,
    lanes: [Arc<Semaphore>; Lane::ALL.len()],
    /// Each permit holds a clone.
    in_use: Arc<()>,
}

/// A stream's place. It holds a shared one and one of its lane's where it can, so that a lane's own
/// add to the total only once other lanes have filled the tunnel.
pub(crate) struct Permit {
    _places: [Option<OwnedSemaphorePermit>; 2],
    _counted: Option<Arc<()>>,
}

impl Lane {
    pub(crate) const ALL: [Self; 5] = [
        Self::Files,
        Self::Control,
        Self::Agent,
        Self::Commands,
        Self::Ports,
    ];

    pub(crate) fn of(route: &Route) -> Self {
        match route.access {
            _ if route.transport == Transport::Urgent => Self::Control,
            Some(Access::AnyToken) => Self::Control,
            Some(Access::Scope(Scope::Input)) => Self::Agent,
            Some(Access::Scope(Scope::Exec)) => Self::Commands,
            Some(Access::Scope(Scope::Ports)) => Self::Ports,
            _ => Self::Files,
        }
    }
}

impl Room {
    pub(super) fn new(max_streams: usize) -> Self {
        let of_lane = |lane| match lane {
            Lane::Control => KEPT_BACK,
            _ => KEPT_BACK.min(max_streams),
        };
        Self {
            shared: Arc::new(Semaphore::new(max_streams)),
            lanes: Lane::ALL.map(|lane| Arc::new(Semaphore::new(of_lane(lane)))),
            in_use: Arc::default(),
        }
    }

    /// Waits its turn. `None` means that the room is closed.
    pub(super) async fn enter(&self, lane: Lane) -> Option<Permit> {
        let (shared, own) = (&self.shared, &self.lanes[lane as usize]);
        let (first, other) = tokio::select! {
            biased;
            permit = shared.clone().acquire_owned() => (permit.ok()?, own),
            permit = own.clone().acquire_owned() => (permit.ok()?, shared),
        };
        Some(Permit {
            _places: [Some(first), other.clone().try_acquire_owned().ok()],
            _counted: Some(self.in_use.clone()),
        })
    }

    pub(super) fn is_full(&self) -> bool {
        self.shared.available_permits() == 0
    }

    pub(super) fn in_use(&self) -> usize {
        Arc::strong_count(&self.in_use) - 1
    }

    /// Turns away those who wait, and all who come.
    pub(super) fn close(&self) {
        self.shared.close();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.shared.is_closed()
    }
}

/// A place on a link to another node, which has no lanes.
impl From<OwnedSemaphorePermit> for Permit {
    fn from(permit: OwnedSemaphorePermit) -> Self {
        Self {
            _places: [Some(permit), None],
            _counted: None,
        }
    }
}
