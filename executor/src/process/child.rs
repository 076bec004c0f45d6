//! One child and all that it starts: its output in order, and then its exit.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;

use bytes::Bytes;
use nix::sys::signal::{SigHandler, Signal};
use nix::unistd::Pid;
use rustix::fs::{Mode, OFlags};
use tokio::net::unix::pipe::Sender;
use tokio::process::Command;
use towline_shared::daemon::descriptors;
use towline_shared::process::Pty;

use super::controls::Controls;
use super::pipe::{Input, Source};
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
        let child = command.spawn()?;
        let leader = Pid::from_raw(
            child
                .id()
                .expect("a child that has not been waited for has an ID") as i32,
        );
        let controls = Arc::new(Controls::new(leader, terminal));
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
