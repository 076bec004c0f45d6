//! The duties of PID 1, for a container that has no init of its own: reaping orphans, passing on the
//! engine's signals, and starting the executor again when a signal from inside has ended it.
//!
//! They get a process to themselves: one that waits for any child would take the exit statuses that
//! the executor is waiting for.

use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, alarm, fork, setsid};

/// A supervised executor's exit code after a signal to stop, in place of 0.
pub(crate) const STOPPED: u8 = 75;
/// Its exit code after a second signal, in place of 1.
pub(crate) const CUT_SHORT: u8 = 76;

/// A shell's code for death by a signal, to which the signal's number is added.
const KILLED: u8 = 128;

/// An executor that lasted less than this is started again only after as long a pause.
const PAUSE: Duration = Duration::from_secs(1);

const PASSED_ON: [Signal; 4] = [
    Signal::SIGTERM,
    Signal::SIGINT,
    Signal::SIGHUP,
    Signal::SIGQUIT,
];

/// What the calling process has become.
pub(crate) enum Role {
    /// An executor that is not PID 1's.
    Alone,
    /// An executor that PID 1 has forked.
    Supervised(StopNotice),
    /// PID 1, whose work is over.
    Init(ExitCode),
}

/// Tells an executor that its signal to stop came from outside, and so ends the container.
pub(crate) struct StopNotice(UnixDatagram);

impl StopNotice {
    /// It says so once.
    pub(crate) fn has_come(&self) -> bool {
        self.0.recv(&mut [0]).is_ok()
    }
}

/// PID 1 forks an executor, in which this returns. Call it before any thread is started.
pub(crate) fn split() -> io::Result<Role> {
    if std::process::id() != 1 {
        return Ok(Role::Alone);
    }
    // Blocked before the fork, so that none is missed.
    let own = [Signal::SIGCHLD, Signal::SIGALRM];
    let blocked: SigSet = PASSED_ON.into_iter().chain(own).collect();
    let inherited = blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let signals = SignalFd::with_flags(&blocked, SfdFlags::SFD_CLOEXEC)?;
    let directory = std::env::current_dir().ok();
    let (notifier, notice) = UnixDatagram::pair()?;
    notifier.set_nonblocking(true)?;
    notice.set_nonblocking(true)?;
    loop {
        let started = Instant::now();
        #[allow(unsafe_code, reason = "nix has no safe fork")]
        // SAFETY: the process has one thread, so the child inherits no lock that is held.
        match unsafe { fork() } {
            Ok(ForkResult::Child) => {
                // Or a terminal's Ctrl-C would arrive twice, and the second cuts the grace short.
                setsid()?;
                inherited.thread_set_mask()?;
                if let Some(directory) = &directory {
                    return_to(directory);
                }
                return Ok(Role::Supervised(StopNotice(notice)));
            }
            Ok(ForkResult::Parent { child }) => match supervise(child, &signals, &notifier)? {
                Some(code) => return Ok(Role::Init(code.into())),
                None => say("a signal ended the executor; starting it again"),
            },
            Err(cause) => say(&format!("cannot start the executor: {cause}; trying again")),
        }
        if started.elapsed() < PAUSE && !pause(&signals)? {
            return Ok(Role::Init(ExitCode::SUCCESS));
        }
    }
}

/// The directory is the default workspace, and may have been removed since the last start.
fn return_to(directory: &Path) {
    // If it is needed, the executor says why it cannot be used.
    let _ = std::fs::create_dir_all(directory).and_then(|()| std::env::set_current_dir(directory));
}

/// Waits for the executor's end. Returns the container's exit code if that end is final.
fn supervise(
    executor: Pid,
    signals: &SignalFd,
    notifier: &UnixDatagram,
) -> nix::Result<Option<u8>> {
    let mut is_stopping = false;
    loop {
        match next(signals)? {
            Signal::SIGCHLD => match (reap(Some(executor)), is_stopping) {
                (None, _) => {}
                (Some(STOPPED | CUT_SHORT | KILLED..), false) => return Ok(None),
                (Some(STOPPED), true) => return Ok(Some(0)),
                (Some(CUT_SHORT), true) => return Ok(Some(1)),
                (code, _) => return Ok(code),
            },
            Signal::SIGALRM => {}
            signal => {
                is_stopping = true;
                let _ = notifier.send(&[0]);
                kill(executor, signal)?;
            }
        }
    }
}

/// Returns `false` if the container is stopped meanwhile.
fn pause(signals: &SignalFd) -> nix::Result<bool> {
    alarm::set(PAUSE.as_secs() as u32);
    loop {
        match next(signals)? {
            Signal::SIGCHLD => _ = reap(None),
            signal => return Ok(signal == Signal::SIGALRM),
        }
    }
}

/// The next signal, but for those to stop that come from inside the container. A sender outside its
/// PID namespace has no ID there, and nor has a terminal.
fn next(signals: &SignalFd) -> nix::Result<Signal> {
    loop {
        let Some(received) = signals.read_signal()? else {
            continue;
        };
        let signal = Signal::try_from(received.ssi_signo as i32)?;
        if received.ssi_pid == 0 || !PASSED_ON.contains(&signal) {
            return Ok(signal);
        }
        say(&format!("ignoring {signal} from inside the container"));
    }
}

/// Collects every child that has ended. Returns the executor's exit code if it is among them.
fn reap(executor: Option<Pid>) -> Option<u8> {
    let mut code = None;
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::Exited(pid, status)) if Some(pid) == executor => {
                code = Some(status as u8)
            }
            Ok(WaitStatus::Signaled(pid, signal, _)) if Some(pid) == executor => {
                code = Some(KILLED + signal as u8);
            }
            Ok(WaitStatus::StillAlive) | Err(Errno::ECHILD) => return code,
            // nix reaps a child that a real-time signal killed, but reports only an error.
            Err(_) if executor.is_some_and(|pid| kill(pid, None).is_err()) => {
                code = code.or(Some(KILLED))
            }
            _ => {}
        }
    }
}

/// The log belongs to the executor. Unlike `eprintln!`, this cannot panic.
fn say(text: &str) {
    let _ = std::io::stderr().write_all(format!("towline-executor: {text}\n").as_bytes());
}
