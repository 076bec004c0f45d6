//! Each instance's memory for data on its way.
//!
//! A stalled caller keeps what it has drawn after its tunnel has gone. So the next tunnel draws from
//! the same buffers, or an executor could have more with each reconnect.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use towline_shared::InstanceId;
use towline_shared::tunnel::Buffers;

#[derive(Default)]
pub(crate) struct InstanceBuffers(Mutex<HashMap<InstanceId, Weak<Buffers>>>);

impl InstanceBuffers {
    pub(crate) fn of(&self, instance: InstanceId) -> Arc<Buffers> {
        let mut known = self.0.lock();
        if known.len() == known.capacity() {
            known.retain(|_, buffers| buffers.strong_count() > 0);
            // So that the next sweep is as far away as this one was long.
            let left = known.len();
            known.reserve(left);
        }
        let entry = known.entry(instance).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let buffers = Buffers::of_frontend();
            *entry = Arc::downgrade(&buffers);
            buffers
        })
    }
}

#[cfg(test)]
mod tests {
    use towline_shared::Secret;

    use super::*;

    #[test]
    fn an_instance_keeps_its_buffers_while_they_are_used_and_is_then_forgotten() {
        let (all, instance) = (InstanceBuffers::default(), Secret::random().instance());
        let in_use = all.of(instance);
        for _ in 0..1000 {
            assert!(!Arc::ptr_eq(&all.of(Secret::random().instance()), &in_use));
        }
        assert!(Arc::ptr_eq(&all.of(instance), &in_use));
        assert!(all.0.lock().len() < 20);
    }
}
