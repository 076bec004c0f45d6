//! Signalling a child and all that it has started, and resizing its terminal.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use towline_shared::ApiError;
use towline_shared::text::one_line;

use super::session;
use super::terminal::Terminal;
use crate::task::Task;

/// What can be done to a child while another task reads its output.
pub(super) struct Controls {
    leader: Pid,
    terminal: Mutex<Option<Terminal>>,
    stdout: CancellationToken,
    /// Once the leader has been reaped, its ID may be given to another process, but not while one of
    /// these is still in its session. `None` while the ID needs no such proof.
    survivors: Mutex<Option<Vec<Pid>>>,
    is_reaped: AtomicBool,
    has_timed_out: AtomicBool,
    /// Cancelled once it has been sent SIGKILL from here.
    pub(super) killed: CancellationToken,
    /// Cancelled once it has been told to end, so that its output need not wait for what it left running.
    pub(super) dismissed: CancellationToken,
}

impl Controls {
    pub(super) fn new(leader: Pid, terminal: Option<Terminal>, stdout: CancellationToken) -> Self {
        let killed = CancellationToken::new();
        Self {
            leader,
            terminal: terminal.into(),
            stdout,
            survivors: Mutex::default(),
            is_reaped: AtomicBool::new(false),
            has_timed_out: AtomicBool::new(false),
            dismissed: killed.child_token(),
            killed,
        }
    }

    pub(super) fn pid(&self) -> u32 {
        self.leader.as_raw().unsigned_abs()
    }

    /// Tells the child to end, and signals nothing that it has started.
    pub(super) fn dismiss(&self, signal: Signal) {
        match signal {
            Signal::SIGKILL => self.killed.cancel(),
            _ => self.dismissed.cancel(),
        }
        if !self.is_reaped.load(Relaxed) {
            let _ = kill(self.leader, signal);
        }
    }

    /// Kills the child, and unless `is_alone` all that it has started.
    pub(super) fn time_out(&self, is_alone: bool) {
        self.has_timed_out.store(true, Relaxed);
        match is_alone {
            true => self.dismiss(Signal::SIGKILL),
            false => drop(self.begin_signal(Signal::SIGKILL)),
        }
    }

    pub(super) fn has_timed_out(&self) -> bool {
        self.has_timed_out.load(Relaxed)
    }

    /// Signals the child's group and its terminal's foreground job. SIGKILL reaches its whole
    /// session, since shells and `timeout` put their children in groups of their own.
    pub(super) async fn signal(&self, signal: Signal) {
        if let Some(killing) = self.begin_signal(signal) {
            let _ = killing.await;
        }
    }

    /// The same without waiting. The task, if there is one, kills the rest of the session.
    pub(super) fn begin_signal(&self, signal: Signal) -> Option<Task<()>> {
        if signal == Signal::SIGKILL {
            self.killed.cancel();
        }
        let is_member = |&process: &Pid| session::holds(self.leader, process);
        if let Some(survivors) = &*self.survivors.lock()
            && !survivors.iter().any(is_member)
        {
            return None;
        }
        let foreground = self.terminal.lock().as_ref().and_then(Terminal::foreground);
        for group in foreground
            .filter(|&job| job != self.leader)
            .into_iter()
            .chain([self.leader])
        {
            let _ = killpg(group, signal);
        }
        match signal {
            Signal::SIGKILL => session::kill(self.leader),
            _ => None,
        }
    }

    /// Called at the exit, it lets signals go on reaching what the child left in the background.
    pub(super) async fn note_survivors(&self) {
        // A signal that comes during the scan must not be lost.
        *self.survivors.lock() = None;
        let survivors = session::members(self.leader).await;
        *self.survivors.lock() = Some(survivors);
    }

    /// Says whether there was a terminal to resize.
    pub(super) fn resize(&self, cols: u16, rows: u16) -> bool {
        let terminal = self.terminal.lock();
        terminal
            .as_ref()
            .is_some_and(|terminal| terminal.resize(cols, rows).is_ok())
    }

    /// Whatever writes to it next gets SIGPIPE. A terminal would only block, so it is hung up on.
    pub(super) fn close_stdout(&self) {
        if self.terminal.lock().is_some() {
            self.begin_signal(Signal::SIGHUP);
        } else {
            self.stdout.cancel();
        }
    }

    pub(super) fn let_go(&self) {
        self.is_reaped.store(true, Relaxed);
        *self.survivors.lock() = Some(Vec::new());
        self.terminal.lock().take();
    }
}

/// `TERM`, `SIGTERM` or `15`, in any letter case.
pub(super) fn parse_signal(text: &str) -> Result<Signal, ApiError> {
    let name = text.trim().to_ascii_uppercase();
    let signal = match name.parse::<i32>() {
        Ok(number) => Signal::try_from(number),
        Err(_) => format!("SIG{}", name.strip_prefix("SIG").unwrap_or(&name)).parse(),
    };
    signal.map_err(|_| {
        let text = one_line(text, 100);
        ApiError::invalid_parameter(format!(
            "invalid signal: {text:?}: expected a name such as TERM, or a number"
        ))
    })
}
