//! Which sessions may have an `Idempotency-Key`, so that finding one does not read them all.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use towline_shared::Fingerprint;
use towline_shared::budget::Share;

use super::name::Name;
use crate::memory::budget;

/// What one session takes at most, with the table's empty places.
const SESSION_SIZE: usize = 224;

/// What is held without drawing on the budget: twice the default number of sessions.
const FREE_SIZE: usize = 2048 * SESSION_SIZE;

pub(super) struct Keys {
    /// Short hashes, since a match is checked against the session's file.
    sessions: HashMap<Name, Box<[u32]>>,
    hasher: RandomState,
    share: Share,
}

impl Keys {
    pub(super) fn new() -> Self {
        Self {
            sessions: HashMap::new(),
            hasher: RandomState::new(),
            share: budget().nothing(),
        }
    }

    /// The sessions that have keys, some of which may have been removed since.
    pub(super) fn len(&self) -> usize {
        self.sessions.len()
    }

    /// With `keys` in the place of those that the session had. `None` if the budget has no room.
    pub(super) fn with(mut self, session: Name, keys: &[Fingerprint]) -> Option<Self> {
        match keys {
            [] => self.sessions.remove(&session),
            _ => {
                let hashes = keys.iter().map(|key| self.hash(key)).collect();
                self.sessions.insert(session, hashes)
            }
        };
        let drawn = (self.len() * SESSION_SIZE).saturating_sub(FREE_SIZE);
        self.share.try_resize(drawn).then_some(self)
    }

    pub(super) fn candidates(&self, key: &Fingerprint) -> Vec<Name> {
        let hash = self.hash(key);
        let sessions = self.sessions.iter();
        let matching = sessions.filter(|(_, hashes)| hashes.contains(&hash));
        matching.map(|(name, _)| *name).collect()
    }

    fn hash(&self, key: &Fingerprint) -> u32 {
        self.hasher.hash_one(key) as u32
    }
}
