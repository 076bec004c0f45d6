//! The duties of PID 1, for a container that has no init of its own.
//!
//! They get a process to themselves: one that waits for any child would take the exit statuses that
//! the executor is waiting for.

use std::process::ExitCode;

use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, setsid};

const PASSED_ON: [Signal; 4] = [
    Signal::SIGTERM,
    Signal::SIGINT,
    Signal::SIGHUP,
    Signal::SIGQUIT,
];

/// Returns `None` in the process that is to be the executor. PID 1 forks that process, and returns
/// its exit code when it ends. Call it before any thread is started.
pub(crate) fn split() -> nix::Result<Option<ExitCode>> {
    if std::process::id() != 1 {
        return Ok(None);
    }
    // Blocked before the fork, so that none is missed.
    let signals: SigSet = PASSED_ON.into_iter().chain([Signal::SIGCHLD]).collect();
    let inherited = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    #[allow(unsafe_code, reason = "nix has no safe fork")]
    // SAFETY: the process has one thread, so the child inherits no lock that is held.
    match unsafe { fork() }? {
        ForkResult::Parent { child } => supervise(child, signals).map(Some),
        ForkResult::Child => {
            // Or a terminal's Ctrl-C would arrive twice, and the second cuts the grace short.
            setsid()?;
            inherited.thread_set_mask()?;
            Ok(None)
        }
    }
}

fn supervise(executor: Pid, signals: SigSet) -> nix::Result<ExitCode> {
    loop {
        match signals.wait()? {
            Signal::SIGCHLD => {
                if let Some(code) = reap(executor) {
                    return Ok(ExitCode::from(code));
                }
            }
            signal => kill(executor, signal)?,
        }
    }
}

/// Collects every child that has ended. Returns the executor's exit code if it is among them.
fn reap(executor: Pid) -> Option<u8> {
    // A shell's code for a signal whose number is lost.
    const KILLED: u8 = 128;
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::Exited(pid, code)) if pid == executor => return Some(code as u8),
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == executor => {
                return Some(KILLED + signal as u8);
            }
            Ok(WaitStatus::StillAlive) => return None,
            Ok(_) => {}
            // nix reaps a child that a real-time signal killed, but reports only an error.
            Err(_) if kill(executor, None).is_ok() => {}
            Err(_) => return Some(KILLED),
        }
    }
}
