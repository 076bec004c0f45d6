//! Keeping threads for file work, for a sandbox that may come to its limit on processes.
//!
//! When tokio cannot start another blocking thread, it queues the work for those that it has. If it has
//! none it panics, and it ends each one that has been idle for a while. So two threads take turns:
//! one is held in a wait, where no stop of the whole process can time it out, and the other is free
//! for work. They change places before the free one's time is up. If only one is left, it is
//! not held.

use std::convert::Infallible;
use std::sync::mpsc;
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

/// The threads that may wait on the disk at once. Further file work queues behind them.
const DISK_THREADS: usize = 64;

const IDLE_LIFE: Duration = Duration::from_secs(7);

/// Idle threads are woken in rotation. At over half of their life, only one of them is kept alive.
const TURN: Duration = Duration::from_secs(4);

/// How long a hold may wait for a thread before it is taken that none is free.
const PATIENCE: Duration = Duration::from_millis(100);

/// Occupies a thread until it is dropped.
struct Hold {
    _holder: mpsc::Sender<Infallible>,
    begun: oneshot::Receiver<()>,
}

pub(crate) fn runtime() -> Builder {
    let mut runtime = towline_executor::for_users(Builder::new_current_thread());
    runtime
        .max_blocking_threads(DISK_THREADS + 1)
        .thread_keep_alive(IDLE_LIFE);
    runtime
}

/// Both threads have been started when this returns. They stay for as long as the future runs.
pub(crate) fn reserve() -> impl Future<Output = Infallible> {
    let (free, mut held) = (hold(), Some(hold()));
    drop(free);
    async move {
        loop {
            sleep(TURN).await;
            // The next can begin beside the last only if there are two threads.
            let _last = held.take().unwrap_or_else(hold);
            let mut next = hold();
            if timeout(PATIENCE, &mut next.begun).await.is_ok() {
                held = Some(next);
            }
        }
    }
}

fn hold() -> Hold {
    let ((_holder, released), (begin, begun)) = (mpsc::channel(), oneshot::channel());
    spawn_blocking(move || {
        let _ = begin.send(());
        released.recv()
    });
    Hold { _holder, begun }
}
