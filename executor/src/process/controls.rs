//! Signalling a child and all that it has started, and resizing its terminal.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgid, getsid};
use towline_shared::ApiError;

use super::terminal::Terminal;

/// What can be done to a child while another task reads its output.
pub(super) struct Controls {
    leader: Pid,
    terminal: parking_lot::Mutex<Option<Terminal>>,
    /// Once it has been reaped, its ID may be another process's.
    is_over: AtomicBool,
    /// While one of these is still in the session, the ID cannot have been given out again.
    survivors: OnceLock<Vec<Pid>>,
}

impl Controls {
    pub(super) fn new(leader: Pid, terminal: Option<Terminal>) -> Self {
        Self {
            leader,
            terminal: terminal.into(),
            is_over: AtomicBool::new(false),
            survivors: OnceLock::new(),
        }
    }

    /// Signals the child's group and its terminal's foreground job. SIGKILL reaches its whole
    /// session, since shells and `timeout` put their children in groups of their own.
    pub(super) fn signal(&self, signal: Signal) {
        let mut survivors = self.survivors.get().into_iter().flatten();
        if self.is_over.load(Relaxed) && !survivors.any(|&process| self.holds(process)) {
            return;
        }
        let foreground = self.terminal.lock().as_ref().and_then(Terminal::foreground);
        for group in foreground
            .filter(|&job| job != self.leader)
            .into_iter()
            .chain([self.leader])
        {
            let _ = killpg(group, signal);
        }
        if signal == Signal::SIGKILL {
            // By group, so that a fork at this moment does not escape.
            for group in self
                .members()
                .filter_map(|member| getpgid(Some(member)).ok())
            {
                let _ = killpg(group, signal);
            }
        }
    }

    /// Called at the exit, it lets signals go on reaching what the child left in the background.
    pub(super) fn note_survivors(&self) {
        let _ = self.survivors.set(self.members().collect());
    }

    fn members(&self) -> impl Iterator<Item = Pid> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        entries
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .map(Pid::from_raw)
            .filter(|&process| self.holds(process))
    }

    fn holds(&self, process: Pid) -> bool {
        getsid(Some(process)) == Ok(self.leader)
    }

    /// Does nothing without a terminal.
    pub(super) fn resize(&self, cols: u16, rows: u16) {
        if let Some(terminal) = &*self.terminal.lock() {
            let _ = terminal.resize(cols, rows);
        }
    }

    pub(super) fn let_go(&self) {
        self.is_over.store(true, Relaxed);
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
        ApiError::invalid_parameter(format!(
            "invalid signal: {text:?}: expected a name such as TERM, or a number"
        ))
    })
}
