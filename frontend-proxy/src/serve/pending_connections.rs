//! Connections that have not yet said what they want, on any listener. When descriptors run out the
//! oldest are closed, so that silent connections cannot keep callers and executors out.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, abortable};
use parking_lot::Mutex;

/// A younger connection is taken to be on its way.
const GRACE: Duration = Duration::from_secs(1);

/// Closed at a time, so that there is room for more than the one connection that asked.
const BATCH: usize = 256;

/// In the order of arrival. There is one table, as there is one limit for the process.
static PENDING: Mutex<BTreeMap<u64, (Instant, AbortHandle)>> = Mutex::new(BTreeMap::new());
static ARRIVALS: AtomicU64 = AtomicU64::new(0);

tokio::task_local! {
    static ENTRY: std::cell::Cell<Option<Entry>>;
}

struct Entry(u64);

/// Runs a new connection's task, which may be ended until it calls [`establish`].
pub(super) fn watch(connection: impl Future<Output = ()>) -> impl Future<Output = ()> {
    let (connection, abort) = abortable(connection);
    let number = ARRIVALS.fetch_add(1, Relaxed);
    PENDING.lock().insert(number, (Instant::now(), abort));
    ENTRY.scope(Some(Entry(number)).into(), connection.map(drop))
}

/// This task's connection has sent a request, logged in or become a tunnel.
pub(super) fn establish() {
    let _ = ENTRY.try_with(|entry| drop(entry.take()));
}

/// Returns how many were closed.
pub(super) fn close_oldest() -> usize {
    let pending = PENDING.lock();
    let oldest = pending.values().take(BATCH);
    let overdue = oldest.take_while(|(arrived, _)| arrived.elapsed() > GRACE);
    overdue.inspect(|(_, abort)| abort.abort()).count()
}

impl Drop for Entry {
    fn drop(&mut self) {
        PENDING.lock().remove(&self.0);
    }
}
