//! The streams that a tunnel may have open, and those that are kept back for each kind of request.

use std::sync::{Arc, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use towline_shared::api::{Access, Route, Scope, Transport};

use super::activity::{Activity, Busy};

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
    /// Requests that are not activity. They take the places of `Control`.
    Passive = 5,
}

/// A lane fills its own places and then the shared ones, which makes `max_streams` for a lane alone.
/// What fits does not depend on the order of arrival, so all tethers fit again after a cut.
pub(super) struct Room {
    shared: Arc<Semaphore>,
    lanes: [Arc<Semaphore>; Lane::ALL.len()],
    pub(super) activity: Arc<Activity>,
    /// Each permit holds a clone.
    in_use: Arc<()>,
}

/// A stream's place.
pub(crate) struct Permit {
    _place: OwnedSemaphorePermit,
    _counted: Option<Arc<()>>,
    busy: Option<Arc<Busy>>,
}

impl Permit {
    pub(crate) fn busy(&self) -> Weak<Busy> {
        self.busy.as_ref().map(Arc::downgrade).unwrap_or_default()
    }
}

impl Lane {
    pub(crate) const ALL: [Self; 6] = [
        Self::Files,
        Self::Control,
        Self::Agent,
        Self::Commands,
        Self::Ports,
        Self::Passive,
    ];

    pub(crate) fn of(route: &Route) -> Self {
        match route.access {
            _ if route.is_passive => Self::Passive,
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
        let control = Arc::new(Semaphore::new(KEPT_BACK));
        let of_lane = |lane| match lane {
            Lane::Control | Lane::Passive => control.clone(),
            _ => Arc::new(Semaphore::new(KEPT_BACK.min(max_streams))),
        };
        Self {
            shared: Arc::new(Semaphore::new(max_streams.saturating_sub(KEPT_BACK))),
            lanes: Lane::ALL.map(of_lane),
            activity: Activity::new(),
            in_use: Arc::default(),
        }
    }

    /// Waits its turn. `None` means that the room is closed.
    pub(super) async fn enter(&self, lane: Lane) -> Option<Permit> {
        let place = tokio::select! {
            biased;
            own = self.lanes[lane as usize].clone().acquire_owned() => own,
            shared = self.shared.clone().acquire_owned() => shared,
        };
        Some(Permit {
            _place: place.ok()?,
            _counted: Some(self.in_use.clone()),
            busy: match lane {
                Lane::Passive => None,
                _ => Some(self.activity.begin()?),
            },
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
        self.lanes.iter().for_each(|lane| lane.close());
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
            _place: permit,
            _counted: None,
            busy: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_same_requests_fit_in_any_order() {
        for order in [[Lane::Agent, Lane::Ports], [Lane::Ports, Lane::Agent]] {
            let room = Room::new(20);
            let fill = |lane| {
                let wanted = if lane == Lane::Agent { KEPT_BACK } else { 30 };
                let permits = std::iter::from_fn(|| room.enter(lane).now_or_never().flatten());
                permits.take(wanted).collect::<Vec<_>>()
            };
            let _held = order.map(fill);
            assert_eq!(room.in_use(), 20 + KEPT_BACK);
        }
    }
}
