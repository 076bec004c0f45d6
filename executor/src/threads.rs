//! Keeping threads for file work, for a sandbox that may come to its limit on processes.
//!
//! When tokio cannot start another blocking thread, it queues the work for those that it has. If it has
//! none it panics, and it ends each one that has been idle for a while. So two threads take turns:
//! one is held in a wait, where no stop of the whole process can time it out, and the other is free
//! for work. They change places before the free one's time is up.

use std::convert::Infallible;
use std::sync::mpsc;
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::task::spawn_blocking;

/// The threads that may wait on the disk at once. Further file work queues behind them.
const DISK_THREADS: usize = 64;

const IDLE_LIFE: Duration = Duration::from_secs(7);

/// Idle threads are woken in rotation. At over half of their life, only one of them is kept alive.
const TURN: Duration = Duration::from_secs(4);

pub(crate) fn runtime() -> Builder {
    let mut runtime = Builder::new_current_thread();
    runtime
        .max_blocking_threads(DISK_THREADS + 1)
        .thread_keep_alive(IDLE_LIFE);
    runtime
}

/// Both threads have been started when this returns. They stay for as long as the future runs.
pub(crate) fn reserve() -> impl Future<Output = Infallible> {
    let (free, mut held) = (hold(), hold());
    drop(free);
    async move {
        loop {
            tokio::time::sleep(TURN).await;
            drop(std::mem::replace(&mut held, hold()));
        }
    }
}

/// Occupies a thread until the result is dropped.
fn hold() -> mpsc::Sender<Infallible> {
    let (holder, released) = mpsc::channel();
    spawn_blocking(move || released.recv());
    holder
}
