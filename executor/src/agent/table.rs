//! The turns that are running, or recent enough to be replayed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use towline_shared::Fingerprint;
use towline_shared::api::agent::SessionId;
use towline_shared::limits::MB;

use super::turn::Turn;

/// The turns that have ended and can still be replayed: the newest of them, up to both bounds.
const MAX_ENDED: usize = 256;
const MAX_ENDED_SIZE: u64 = 32 * MB;

#[derive(Default)]
pub(super) struct Turns {
    /// Each session's latest turn, if that is running or recent. Oldest first.
    recent: Mutex<VecDeque<Arc<Turn>>>,
    /// The session whose turn is being saved, and is not among those yet.
    saving: Mutex<Option<SessionId>>,
    last_end: Mutex<Option<Instant>>,
}

/// Ends the mark on the session that is being saved.
pub(super) struct Saving<'a>(&'a Turns);

impl Drop for Saving<'_> {
    fn drop(&mut self) {
        *self.0.saving.lock() = None;
    }
}

/// A session's time between two turns, which is known by the turn before it.
pub(super) struct Rest(Option<Arc<Turn>>);

impl Rest {
    /// Whether no turn came between this and a `later` rest. The turn may have been forgotten since.
    pub(super) fn lasts_until(&self, later: &Self) -> bool {
        let is_same = |turn| {
            self.0
                .as_ref()
                .is_some_and(|before| Arc::ptr_eq(before, turn))
        };
        later.0.as_ref().is_none_or(is_same)
    }
}

impl Turns {
    /// Counts the session as under way until the result is dropped.
    pub(super) fn saving(&self, id: &SessionId) -> Saving<'_> {
        *self.saving.lock() = Some(id.clone());
        Saving(self)
    }

    pub(super) fn find(&self, id: &SessionId) -> Option<Arc<Turn>> {
        self.recent
            .lock()
            .iter()
            .rfind(|turn| turn.session_id == *id)
            .cloned()
    }

    pub(super) fn with_key(&self, key: &Fingerprint) -> Option<Arc<Turn>> {
        let has_key = |turn: &&Arc<Turn>| turn.key.as_ref() == Some(key);
        self.recent.lock().iter().rfind(has_key).cloned()
    }

    pub(super) fn is_running(&self, id: &SessionId) -> bool {
        self.find(id).is_some_and(|turn| turn.is_running())
    }

    /// `None` while a turn of the session is under way. Its file says `running` a moment before the
    /// turn can be found.
    pub(super) fn rest(&self, id: &SessionId) -> Option<Rest> {
        let is_saving = self.saving.lock().as_ref() == Some(id);
        let latest = self.find(id);
        let is_under_way = is_saving || latest.as_ref().is_some_and(|turn| turn.is_running());
        (!is_under_way).then_some(Rest(latest))
    }

    pub(super) fn running(&self) -> Vec<Arc<Turn>> {
        self.recent
            .lock()
            .iter()
            .filter(|turn| turn.is_running())
            .cloned()
            .collect()
    }

    /// Call it while the turn still counts as running.
    pub(super) fn note_end(&self) {
        *self.last_end.lock() = Some(Instant::now());
    }

    /// Zero while a turn is under way, and `None` if there has been none.
    pub(super) fn idle_time(&self) -> Option<Duration> {
        let is_saving = self.saving.lock().is_some();
        match is_saving || !self.running().is_empty() {
            true => Some(Duration::ZERO),
            false => self.last_end.lock().map(|end| end.elapsed()),
        }
    }

    pub(super) fn add(&self, turn: Arc<Turn>) {
        let mut recent = self.recent.lock();
        recent.retain(|earlier| earlier.session_id != turn.session_id);
        recent.push_back(turn);
    }

    pub(super) fn forget_old(&self) {
        let mut recent = self.recent.lock();
        let ended = recent.iter().filter(|turn| !turn.is_running());
        let (mut count, mut size) = ended.fold((0, 0), |(count, size), turn| {
            (count + 1, size + turn.size())
        });
        recent.retain(|turn| {
            // One stays whatever its size, for a caller who has not had its result.
            let goes =
                !turn.is_running() && (count > MAX_ENDED || (count > 1 && size > MAX_ENDED_SIZE));
            if goes {
                (count, size) = (count.saturating_sub(1), size.saturating_sub(turn.size()));
            }
            !goes
        });
    }
}
