//! One child and all that it starts: its output in order, and then its exit.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use nix::sys::signal::{SigHandler, Signal, killpg};
use nix::unistd::{Pid, getpgid, getsid};
use rustix::fs::{Mode, OFlags};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;
use tokio::process::Command;
use towline_shared::ApiError;
use towline_shared::process::Pty;

use super::pipe::Source;
use super::terminal::Terminal;

#[derive(Debug)]
pub(crate) enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
    /// The exit code, or minus the signal that killed it. It comes after all of the output.
    Exit(i32),
}

/// It leads a session of its own. Dropping it before its exit kills everything in that session.
/// After the exit, what it left in the background lives on.
pub(crate) struct Child {
    child: tokio::process::Child,
    controls: Arc<Controls>,
    stdout: Source,
    stderr: Source,
    exit: Option<i32>,
}

/// What can be done to a child while another task reads its output.
pub(super) struct Controls {
    leader: Pid,
    terminal: parking_lot::Mutex<Option<Terminal>>,
    /// Once it has been reaped, its ID may be another process's.
    is_over: AtomicBool,
    /// While one of these is still in the session, the ID cannot have been given out again.
    survivors: OnceLock<Vec<Pid>>,
}

/// A child's standard input.
#[derive(Default)]
pub(super) struct Input {
    pipe: Option<Sender>,
    is_terminal: bool,
}

impl Child {
    /// Dropping the returned pipe closes its input.
    pub(crate) fn spawn(mut command: Command) -> io::Result<(Self, Sender)> {
        let (stdin, to_stdin) = io::pipe()?;
        let (from_stdout, stdout) = io::pipe()?;
        let (from_stderr, stderr) = io::pipe()?;
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        let input = Sender::from_owned_fd(to_stdin.into())?;
        Ok((
            Self::start(
                command,
                Source::new(from_stdout)?,
                Source::new(from_stderr)?,
                None,
            )?,
            input,
        ))
    }

    /// All of its output is then standard output.
    pub(super) fn spawn_in_terminal(mut command: Command, pty: &Pty) -> io::Result<(Self, Input)> {
        let (terminal, device) = Terminal::open(pty)?;
        command
            .stdin(device.try_clone()?)
            .stdout(device.try_clone()?)
            .stderr(device);
        let stdout = Source::new(terminal.duplicate()?)?;
        let pipe = Some(Sender::from_owned_fd_unchecked(terminal.duplicate()?)?);
        Ok((
            Self::start(command, stdout, Source::default(), Some(terminal))?,
            Input {
                pipe,
                is_terminal: true,
            },
        ))
    }

    fn start(
        mut command: Command,
        stdout: Source,
        stderr: Source,
        terminal: Option<Terminal>,
    ) -> io::Result<Self> {
        let has_terminal = terminal.is_some();
        #[allow(
            unsafe_code,
            reason = "there is no safe way to run code between fork and exec"
        )]
        // SAFETY: `detach` makes only system calls, which neither allocate nor lock.
        unsafe {
            command.pre_exec(move || detach(has_terminal));
        }
        let child = command.spawn()?;
        let leader = Pid::from_raw(
            child
                .id()
                .expect("a child that has not been waited for has an ID") as i32,
        );
        let controls = Arc::new(Controls {
            leader,
            terminal: terminal.into(),
            is_over: AtomicBool::new(false),
            survivors: OnceLock::new(),
        });
        Ok(Self {
            child,
            controls,
            stdout,
            stderr,
            exit: None,
        })
    }

    pub(super) fn controls(&self) -> Arc<Controls> {
        self.controls.clone()
    }

    /// Safe to cancel. Once it has given `Exit`, it gives nothing else.
    pub(crate) async fn next(&mut self) -> Output {
        let code = match self.exit {
            Some(code) => code,
            None => tokio::select! {
                Some(bytes) = self.stdout.read() => return Output::Stdout(bytes),
                Some(bytes) = self.stderr.read() => return Output::Stderr(bytes),
                status = self.child.wait() => {
                    self.controls.let_go();
                    let code = status.ok().and_then(|status| status.code().or(status.signal().map(|n| -n)));
                    *self.exit.insert(code.unwrap_or(-(Signal::SIGKILL as i32)))
                }
            },
        };
        let stdout = self.stdout.drain().map(Output::Stdout);
        let rest = stdout.or_else(|| self.stderr.drain().map(Output::Stderr));
        rest.unwrap_or(Output::Exit(code))
    }

    /// Leaves it as a closed terminal would, so that what ignores SIGHUP lives on.
    pub(super) fn hang_up(self) {
        self.controls.signal(Signal::SIGHUP);
        self.controls.signal(Signal::SIGCONT);
        self.controls.let_go();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.controls.signal(Signal::SIGKILL);
        self.controls.let_go();
    }
}

impl Controls {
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

    fn let_go(&self) {
        self.is_over.store(true, Relaxed);
        self.terminal.lock().take();
    }
}

impl Input {
    pub(super) fn pipe(pipe: Sender) -> Self {
        Self {
            pipe: Some(pipe),
            is_terminal: false,
        }
    }

    /// What a child no longer reads is discarded.
    pub(super) async fn write(&mut self, bytes: &[u8]) {
        if let Some(pipe) = &mut self.pipe
            && pipe.write_all(bytes).await.is_err()
        {
            self.pipe = None;
        }
    }

    /// A terminal stays open, and gets Ctrl-D.
    pub(super) async fn close(&mut self) {
        match self.is_terminal {
            true => self.write(b"\x04").await,
            false => self.pipe = None,
        }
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

/// Runs in the child before its program does.
fn detach(has_terminal: bool) -> io::Result<()> {
    rustix::process::setsid()?;
    if has_terminal {
        rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
    }
    // Under memory pressure the kernel then picks any child before the executor.
    if let Ok(score) = rustix::fs::open(
        c"/proc/self/oom_score_adj",
        OFlags::WRONLY | OFlags::CLOEXEC,
        Mode::empty(),
    ) {
        let _ = rustix::io::write(score, b"1000");
    }
    // An executor started by `nohup` or with `&` ignores these, and its children would too.
    for signal in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT] {
        #[allow(unsafe_code, reason = "nix has no safe call to reset a signal")]
        // SAFETY: the default action runs no code of ours.
        unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) }?;
    }
    Ok(())
}
