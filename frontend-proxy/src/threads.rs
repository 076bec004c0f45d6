//! The threads that serve connections: one for each core, each with a runtime of its own.
//!
//! A frame that crosses from one core to another costs a wake-up and a cold cache. So a tunnel stays
//! on one thread, and a caller's connection moves to the thread of the tunnel that it uses.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Barrier, OnceLock};
use std::task::Poll;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};
use tokio_util::sync::CancellationToken;

/// What a thread that is stuck may add to a stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

static POOL: OnceLock<Pool> = OnceLock::new();

thread_local! {
    static CURRENT: Cell<Thread> = const { Cell::new(Thread(0)) };
    /// Where the task that is being polled wants to be, if it is one that can move.
    static DESTINATION: Cell<Option<Thread>> = const { Cell::new(None) };
}

struct Pool {
    /// The first is the runtime that started the others.
    runtimes: Vec<Handle>,
    turn: AtomicUsize,
    latest: AtomicUsize,
}

/// Dropping it drops the tasks that are left on the other threads, so that their requests are logged.
pub(crate) struct Running {
    stop: CancellationToken,
    /// Ends when every thread has.
    threads: Mutex<Receiver<Infallible>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Thread(usize);

/// Once in a process. Until then the current runtime is the only one.
pub(crate) fn start() -> io::Result<Running> {
    let count = std::thread::available_parallelism().map_or(1, usize::from);
    let (stop, (is_running, threads)) = (CancellationToken::new(), channel());
    let all_stopped = Arc::new(Barrier::new(count - 1));
    let mut runtimes = vec![Handle::current()];
    for index in 1..count {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        runtimes.push(runtime.handle().clone());
        let (stop, all_stopped, is_running) =
            (stop.clone(), all_stopped.clone(), is_running.clone());
        let serve = move || {
            CURRENT.set(Thread(index));
            runtime.block_on(stop.cancelled());
            // A task that has moved may have a timer on this runtime.
            all_stopped.wait();
            runtime.shutdown_background();
            drop(is_running);
        };
        std::thread::Builder::new()
            .name("serve".into())
            .spawn(serve)?;
    }
    let pool = Pool {
        runtimes,
        turn: AtomicUsize::new(0),
        latest: AtomicUsize::new(0),
    };
    POOL.set(pool)
        .map_err(|_| io::Error::other("a process can run only one frontend"))?;
    Ok(Running {
        stop,
        threads: threads.into(),
    })
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.cancel();
        let _ = self.threads.get_mut().recv_timeout(STOP_TIMEOUT);
    }
}

/// How many tasks all the threads have. A count that only grows is a leak.
pub(crate) fn live_tasks() -> usize {
    let runtimes = POOL.get().into_iter().flat_map(|pool| &pool.runtimes);
    runtimes.map(|each| each.metrics().num_alive_tasks()).sum()
}

impl Thread {
    pub(crate) fn current() -> Self {
        CURRENT.get()
    }

    /// Each thread in turn.
    pub(crate) fn next() -> Self {
        let next = |pool: &Pool| pool.turn.fetch_add(1, Relaxed) % pool.runtimes.len();
        Self(POOL.get().map_or(0, next))
    }

    /// Where the latest request went, and so the best guess for the next.
    pub(crate) fn latest() -> Self {
        Self(POOL.get().map_or(0, |pool| pool.latest.load(Relaxed)))
    }

    /// Starts a task that [`Thread::join`] can move.
    pub(crate) fn spawn(self, mut task: BoxFuture<'static, ()>) {
        self.runtime().spawn(async move {
            let moved = poll_fn(|cx| {
                DESTINATION.set(Some(self));
                match (task.as_mut().poll(cx), DESTINATION.take()) {
                    (Poll::Ready(()), _) => Poll::Ready(None),
                    (_, Some(other)) if other != self => Poll::Ready(Some(other)),
                    _ => Poll::Pending,
                }
            });
            if let Some(other) = moved.await {
                other.spawn(task);
            }
        });
    }

    /// Goes on on this thread, if the task can move. Its socket follows by [`Thread::adopt`].
    pub(crate) async fn join(self) {
        if let Some(pool) = POOL.get().filter(|_| Self::latest() != self) {
            pool.latest.store(self.0, Relaxed);
        }
        if DESTINATION.get().is_some_and(|present| present != self) {
            DESTINATION.set(Some(self));
            tokio::task::yield_now().await;
        }
    }

    /// Has this thread be the one that hears when `tcp` is ready.
    pub(crate) fn adopt(self, tcp: TcpStream) -> io::Result<TcpStream> {
        let runtime = self.runtime();
        let _entered = runtime.enter();
        TcpStream::from_std(tcp.into_std()?)
    }

    fn runtime(self) -> Handle {
        let of_pool = |pool: &Pool| pool.runtimes[self.0].clone();
        POOL.get().map_or_else(Handle::current, of_pool)
    }
}
