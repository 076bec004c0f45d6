//! How far away a sandbox is, judged by its quickest answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const UNKNOWN: u64 = u64::MAX;

/// In microseconds. Its clones share it.
#[derive(Clone)]
pub(super) struct RoundTrip(Arc<AtomicU64>);

impl RoundTrip {
    pub(super) fn unknown() -> Self {
        Self(Arc::new(AtomicU64::new(UNKNOWN)))
    }

    pub(super) fn note(&self, time: Duration) {
        self.0.fetch_min(time.as_micros() as u64, Relaxed);
    }

    pub(super) fn get(&self) -> Option<Duration> {
        let micros = self.0.load(Relaxed);
        (micros != UNKNOWN).then(|| Duration::from_micros(micros))
    }
}
