//! Finding and killing the processes of a Unix session.
//!
//! That takes reading all of `/proc`, which must not stall the tunnel. Nor may a kill queue behind a
//! slow disk in the blocking pool, so each scan has a thread of its own.

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgid, getsid};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::task::{self, Task};

/// A kill that has not been carried out. Dropping it, as a runtime does when it shuts down, kills on
/// the spot.
struct PendingKill(Option<Pid>);

/// Kills all of `session`, whether or not the task is waited for. `None` if that is already done.
pub(super) fn kill(session: Pid) -> Option<Task<()>> {
    let pending = PendingKill(Some(session));
    Handle::try_current().ok()?;
    Some(task::spawn(pending.carry_out()))
}

pub(super) async fn members(session: Pid) -> Vec<Pid> {
    on_own_thread(move || scan(session).collect()).await
}

pub(super) fn holds(session: Pid, process: Pid) -> bool {
    getsid(Some(process)) == Ok(session)
}

impl PendingKill {
    async fn carry_out(mut self) {
        if let Some(session) = self.0 {
            on_own_thread(move || kill_now(session)).await;
        }
        self.0 = None;
    }
}

impl Drop for PendingKill {
    fn drop(&mut self) {
        if let Some(session) = self.0 {
            kill_now(session);
        }
    }
}

/// Falls back on this thread where no other can be started, as in a sandbox at its process limit.
pub(super) async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Clone + Send + 'static,
) -> T {
    let ((done, result), here) = (oneshot::channel(), work.clone());
    let _ = std::thread::Builder::new().spawn(move || drop(done.send(work())));
    result.await.unwrap_or_else(|_| here())
}

pub(super) fn kill_now(session: Pid) {
    // By group, so that a fork at this moment does not escape.
    for group in scan(session).filter_map(|member| getpgid(Some(member)).ok()) {
        let _ = killpg(group, Signal::SIGKILL);
    }
}

fn scan(session: Pid) -> impl Iterator<Item = Pid> {
    processes().filter(move |&process| holds(session, process))
}

pub(super) fn processes() -> impl Iterator<Item = Pid> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .map(Pid::from_raw)
}
