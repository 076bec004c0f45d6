//! Room for the chunks of a transfer: large ones while the budget has room, and otherwise small.
//!
//! A chunk counts for as long as its bytes live, so whatever queues it for a slow reader is covered.

use std::sync::LazyLock;

use bytes::Bytes;
use towline_shared::budget::{Budget, Share};

use crate::memory;

/// What a transfer may hold without drawing on the budget.
pub(crate) const SMALL: usize = 32 * 1024;

/// The part of the budget that all transfers share. Stalled ones leave the rest for other work.
pub(crate) fn budget() -> &'static Budget {
    static PART: LazyLock<Budget> = LazyLock::new(|| {
        let whole = memory::budget();
        whole.part(whole.size() / 3)
    });
    &PART
}

/// One transfer's own [`SMALL`] bytes.
pub(crate) struct Allowance(Budget);

/// Leave to make one chunk.
pub(crate) struct Room(Share);

struct Chunk<B> {
    bytes: B,
    _room: Room,
}

impl Allowance {
    pub(crate) fn new() -> Self {
        Self(Budget::new(SMALL))
    }

    /// For `wanted` bytes, or for a small chunk. `None` while the last small one lives.
    pub(crate) fn try_room(&self, wanted: usize) -> Option<Room> {
        let large = (wanted > SMALL).then(|| Room::try_large(wanted));
        let small = || self.0.try_take(wanted.min(SMALL)).map(Room);
        large.flatten().or_else(small)
    }

    /// Waits only for this transfer's own reader.
    pub(crate) async fn room(&self, wanted: usize) -> Room {
        match self.try_room(wanted) {
            Some(room) => room,
            None => Room(self.0.take(wanted).await),
        }
    }
}

impl Room {
    pub(crate) fn try_large(size: usize) -> Option<Self> {
        budget().try_take(size).map(Self)
    }

    pub(crate) fn size(&self) -> usize {
        self.0.size()
    }

    pub(crate) fn fill(self, bytes: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        Bytes::from_owner(Chunk { bytes, _room: self })
    }
}

impl<B: AsRef<[u8]>> AsRef<[u8]> for Chunk<B> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_room_in_the_budget_one_small_chunk_lives_at_a_time() {
        let (allowance, too_much) = (Allowance::new(), budget().size() + 1);
        let room = allowance.try_room(too_much).unwrap();
        assert_eq!(room.size(), SMALL);
        let end = room.fill(vec![1, 2, 3]).slice(2..);
        assert!(allowance.try_room(too_much).is_none());
        drop(end);
        assert!(allowance.try_room(too_much).is_some());
    }
}
