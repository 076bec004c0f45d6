//! One child and all that it starts: its output in order, and then its exit.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use nix::sys::signal::{SigHandler, Signal};
use nix::unistd::Pid;
use rustix::fs::{Mode, OFlags};
use tokio::net::unix::pipe::Sender;
use tokio::process::Command;
use towline_shared::daemon::descriptors;
use towline_shared::process::Exit;

use super::controls::Controls;
use super::linger::{Linger, Timer};
use super::oom::OomWatch;
use super::pipe::{Input, Source};
use super::shutdown::Running;
use super::terminal::Terminal;
use crate::task::{self, OwnedTask};
use crate::users;

const KILLED: i32 = -(Signal::SIGKILL as i32);

/// A shell's exit code when its command dies of SIGKILL.
const COMMAND_KILLED: i32 = 128 + Signal::SIGKILL as i32;

#[derive(Debug)]
pub(crate) enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
    /// It comes after all that the child itself wrote, but what it left running may write more.
    Exited(Exit),
    /// Nothing more is read.
    End(Exit),
}

/// It leads a session of its own. Dropping it before its exit kills everything in that session.
/// After the exit, what it left in the background lives on.
pub(crate) struct Child {
    child: tokio::process::Child,
    controls: Arc<Controls>,
    stdout: Source,
    stderr: Source,
    linger: Linger,
    timeout: Option<OwnedTask>,
    state: State,
}

enum State {
    Running {
        oom: OomWatch,
        _listed: Running,
    },
    /// Reading what was in the pipes at the exit.
    Draining(Exit),
    Lingering(Exit, Timer),
    Ended(Exit),
}

impl Child {
    /// Dropping the returned pipe closes its input.
    pub(crate) fn spawn(command: Command) -> io::Result<(Self, Sender)> {
        let (stdin, to_stdin) = io::pipe()?;
        let input = Sender::from_owned_fd(to_stdin.into())?;
        Ok((Self::spawn_reading(command, stdin.into())?, input))
    }

    pub(super) fn spawn_reading(mut command: Command, stdin: Stdio) -> io::Result<Self> {
        let (from_stdout, stdout) = io::pipe()?;
        let (from_stderr, stderr) = io::pipe()?;
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        let (stdout, stderr) = (Source::new(from_stdout)?, Source::new(from_stderr)?);
        Self::start(command, stdout, stderr, None)
    }

    /// All of its output is then standard output.
    pub(super) fn spawn_in_terminal(
        mut command: Command,
        terminal: Terminal,
        device: OwnedFd,
    ) -> io::Result<(Self, Input)> {
        command
            .stdin(device.try_clone()?)
            .stdout(device.try_clone()?)
            .stderr(device);
        let stdout = Source::new(terminal.duplicate()?)?;
        let input = Sender::from_owned_fd_unchecked(terminal.duplicate()?)?;
        let child = Self::start(command, stdout, Source::default(), Some(terminal))?;
        Ok((child, Input::terminal(input)))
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
        let oom = OomWatch::start();
        let child = users::spawn(&mut command)?;
        let leader = Pid::from_raw(
            child
                .id()
                .expect("a child that has not been waited for has an ID") as i32,
        );
        let controls = Arc::new(Controls::new(leader, terminal, stdout.closer.clone()));
        Ok(Self {
            child,
            controls,
            stdout,
            stderr,
            linger: Linger::Briefly,
            timeout: None,
            state: State::Running {
                oom,
                _listed: Running::new(leader),
            },
        })
    }

    pub(super) fn controls(&self) -> Arc<Controls> {
        self.controls.clone()
    }

    pub(super) fn set_linger(&mut self, linger: Linger) {
        self.linger = linger;
    }

    /// The kill comes from a task of its own, so it is on time however slowly the output is read.
    pub(super) fn kill_after(&mut self, timeout: Duration, is_alone: bool) {
        let controls = self.controls();
        self.timeout = Some(task::after(timeout, move || controls.time_out(is_alone)).owned());
    }

    /// Safe to cancel. Once it has given `End`, it gives nothing else.
    pub(crate) async fn next(&mut self) -> Output {
        loop {
            match &mut self.state {
                State::Running { oom, .. } => tokio::select! {
                    Some(output) = read(&mut self.stdout, &mut self.stderr) => return output,
                    status = self.child.wait() => {
                        self.controls.let_go();
                        let code = status.ok().and_then(|status| status.code().or(status.signal().map(|n| -n)));
                        let returncode = code.unwrap_or(KILLED);
                        let is_unexplained = matches!(returncode, KILLED | COMMAND_KILLED) && !self.controls.killed.is_cancelled();
                        let out_of_memory = is_unexplained && oom.claim_kill();
                        let timed_out = returncode == KILLED && self.controls.has_timed_out();
                        // Only a wait for its output that has no end of its own still needs the timeout.
                        self.timeout.take_if(|_| self.linger != Linger::UntilClosed);
                        self.state = State::Draining(Exit { returncode, out_of_memory, timed_out, incomplete: false });
                    }
                    () = oom.follow() => {}
                },
                &mut State::Draining(exit) => {
                    let stdout = self.stdout.drain().map(Output::Stdout);
                    let rest = stdout.or_else(|| self.stderr.drain().map(Output::Stderr));
                    return rest.unwrap_or_else(|| {
                        self.state = State::Lingering(exit, Timer::start(self.linger));
                        Output::Exited(exit)
                    });
                }
                State::Lingering(exit, timer) => {
                    let exit = *exit;
                    if !timer.is_over() {
                        let late = tokio::select! {
                            biased;
                            () = self.controls.dismissed.cancelled(), if self.linger == Linger::UntilClosed => None,
                            output = read(&mut self.stdout, &mut self.stderr) => output,
                            () = timer.overdue() => None,
                        };
                        if let Some(output) = late {
                            timer.note_output(output.len());
                            return output;
                        }
                    }
                    let is_held = self.stdout.is_open() || self.stderr.is_open();
                    self.leave_output();
                    self.state = State::Ended(Exit {
                        incomplete: is_held && self.linger != Linger::No,
                        ..exit
                    });
                }
                State::Ended(exit) => return Output::End(*exit),
            }
        }
    }

    /// Leaves it as a closed terminal would, so that what ignores SIGHUP lives on.
    pub(super) fn hang_up(self) {
        self.controls.begin_signal(Signal::SIGHUP);
        self.controls.begin_signal(Signal::SIGCONT);
        self.controls.let_go();
    }

    fn leave_output(&mut self) {
        self.stdout.discard();
        self.stderr.discard();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        match self.state {
            State::Running { .. } => {
                self.controls.begin_signal(Signal::SIGKILL);
                self.controls.let_go();
            }
            // As with sshd, a client that leaves closes the pipes.
            _ if self.linger == Linger::UntilClosed => {}
            _ => self.leave_output(),
        }
    }
}

impl Output {
    fn len(&self) -> usize {
        match self {
            Self::Stdout(bytes) | Self::Stderr(bytes) => bytes.len(),
            Self::Exited(_) | Self::End(_) => 0,
        }
    }
}

/// `None` once both are closed. Safe to cancel.
async fn read(stdout: &mut Source, stderr: &mut Source) -> Option<Output> {
    tokio::select! {
        Some(bytes) = stdout.read() => Some(Output::Stdout(bytes)),
        Some(bytes) = stderr.read() => Some(Output::Stderr(bytes)),
        else => None,
    }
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
    // Last, since the executor may have more files open than that allows.
    descriptors::restore_limit();
    Ok(())
}
