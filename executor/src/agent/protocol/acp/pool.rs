//! The running agent and the sessions that it has open, of which only a few may be idle.
//!
//! An open session can cost a process of its own, as each of Claude's does.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use agent_client_protocol_schema::v1 as acp;
use parking_lot::Mutex;
use towline_shared::api::agent::SessionId;

use super::peer::Peer;
use crate::agent::protocol::Runner;
use crate::agent::session::Failure;
use crate::process;
use crate::task;

#[derive(Clone)]
pub(super) struct Pool {
    max_idle: usize,
    /// Held while the agent starts, stops or closes a session, so that no turn comes between.
    running: Arc<tokio::sync::Mutex<Option<Running>>>,
}

struct Running {
    peer: Arc<Peer>,
    sessions: Arc<Mutex<Sessions>>,
    /// Until it has failed to close one.
    can_close: bool,
    /// What the gateway had added to its environment when it started.
    variables: BTreeMap<String, String>,
}

#[derive(Default)]
struct Sessions {
    claimed: Vec<SessionId>,
    /// Ours, and the agent's names for them. The longest idle is first.
    idle: VecDeque<(SessionId, acp::SessionId)>,
}

/// A turn's use of the agent. Dropping it leaves its session idle.
pub(super) struct Claim {
    pub(super) peer: Arc<Peer>,
    /// The agent's name for the session, while that is open.
    pub(super) session: Option<acp::SessionId>,
    ours: SessionId,
    sessions: Arc<Mutex<Sessions>>,
    pool: Pool,
}

impl Pool {
    pub(super) fn new(max_idle: usize) -> Self {
        Self {
            max_idle,
            running: Arc::default(),
        }
    }

    /// Starts the agent if it is not running. `stored` is its name for the session `ours`.
    pub(super) async fn claim(
        &self,
        runner: &Runner,
        ours: &SessionId,
        stored: Option<&str>,
    ) -> Result<Claim, Failure> {
        let mut slot = self.running.lock().await;
        slot.take_if(|running| !running.peer.connection.is_alive());
        let variables = process::added_variables();
        let is_outdated = |running: &mut Running| {
            running.variables != variables && running.sessions.lock().claimed.is_empty()
        };
        if let Some(running) = slot.take_if(is_outdated) {
            running.peer.connection.hang_up().await;
        }
        let running = match &mut *slot {
            Some(running) => running,
            empty => empty.insert(Running {
                peer: Arc::new(Peer::start(runner).await?),
                sessions: Arc::default(),
                can_close: true,
                variables,
            }),
        };
        let mut sessions = running.sessions.lock();
        sessions.claimed.push(ours.clone());
        let place = sessions
            .idle
            .iter()
            .position(|(id, theirs)| id == ours && Some(&*theirs.0) == stored);
        let idle = place.and_then(|place| sessions.idle.remove(place));
        Ok(Claim {
            peer: running.peer.clone(),
            session: idle.map(|(_, theirs)| theirs),
            ours: ours.clone(),
            sessions: running.sessions.clone(),
            pool: self.clone(),
        })
    }

    /// Closes the idle sessions past the limit. An agent that cannot is stopped once it has no turn.
    async fn trim(self) {
        let mut slot = self.running.lock().await;
        let Some(running) = &mut *slot else { return };
        while running.can_close {
            let Some(oldest) = running.sessions.lock().oldest_past(self.max_idle) else {
                return;
            };
            running.can_close = running.peer.close(&oldest.1).await;
            if running.can_close {
                running.sessions.lock().idle.retain(|idle| *idle != oldest);
            }
        }
        let is_due = |running: &mut Running| {
            let sessions = running.sessions.lock();
            sessions.claimed.is_empty() && sessions.idle.len() > self.max_idle
        };
        if let Some(running) = slot.take_if(is_due) {
            running.peer.connection.hang_up().await;
        }
    }
}

impl Sessions {
    fn oldest_past(&self, limit: usize) -> Option<(SessionId, acp::SessionId)> {
        // One that opened after its turn was cancelled may be in use by the next.
        let unused = |(ours, _): &&(SessionId, _)| !self.claimed.contains(ours);
        let oldest = self.idle.iter().find(unused);
        oldest.filter(|_| self.idle.len() > limit).cloned()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut sessions = self.sessions.lock();
        if let Some(place) = sessions.claimed.iter().position(|id| *id == self.ours) {
            sessions.claimed.swap_remove(place);
        }
        if let Some(theirs) = self.session.take() {
            let session = (self.ours.clone(), theirs);
            sessions.idle.retain(|idle| *idle != session);
            sessions.idle.push_back(session);
        }
        drop(sessions);
        task::spawn(self.pool.clone().trim());
    }
}
