//! The one client into a sandbox. It waits for the tunnel, sends, retries, resumes, and checks the
//! answer. Every door and the launcher go through it, by the contract's routes.

mod arrivals;
mod call;
mod expect;
mod fault;
pub(crate) mod options;
mod port;
mod quota;
mod reach;
pub(crate) mod reading;
mod request;
mod resume;
mod tether;
mod vet;
mod waking;

use std::sync::Arc;

use towline_shared::InstanceId;

pub(crate) use self::arrivals::{Allowance, Arrivals, Place};
pub(crate) use self::call::read_answer;
pub(crate) use self::quota::Slot;
pub(crate) use self::request::{SandboxReply, target_of};
pub(crate) use self::vet::is_event_stream;
use crate::auth::Caller;
use crate::cluster::Cluster;
use crate::lives::Lives;
use crate::registry::Registry;
use crate::settings::Limits;
use crate::tunnels::Tunnels;

/// Every sandbox that this frontend can reach, on its own tunnels or on another node's.
pub(crate) struct Sandboxes {
    registry: Registry,
    tunnels: Arc<Tunnels>,
    cluster: Option<Arc<Cluster>>,
    open_streams: quota::OpenStreams,
    allowances: arrivals::Allowances,
    lives: Lives,
    woken: waking::Woken,
    limits: Limits,
}

/// One instance's sandbox, as one caller sees it. Each request checks that the caller may reach the
/// instance. The caller's scope is for the door to check.
#[derive(Clone)]
pub(crate) struct Sandbox {
    sandboxes: Arc<Sandboxes>,
    caller: Arc<Caller>,
    instance: InstanceId,
    /// Taken until each tether that this opens has ended.
    place: Option<Place>,
}

impl Sandboxes {
    pub(crate) fn new(
        registry: Registry,
        tunnels: Arc<Tunnels>,
        cluster: Option<Arc<Cluster>>,
        limits: Limits,
    ) -> Self {
        Self {
            lives: Lives {
                registry: registry.clone(),
                wait: limits.launcher_wait,
            },
            allowances: arrivals::Allowances::default(),
            woken: waking::Woken::default(),
            registry,
            tunnels,
            cluster,
            open_streams: quota::OpenStreams::default(),
            limits,
        }
    }

    pub(crate) fn lives(&self) -> &Lives {
        &self.lives
    }

    pub(crate) fn get(self: &Arc<Self>, caller: Arc<Caller>, instance: InstanceId) -> Sandbox {
        Sandbox {
            sandboxes: self.clone(),
            caller,
            instance,
            place: None,
        }
    }
}
