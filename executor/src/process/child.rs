//! One child and its process group: its output in order, and then its exit.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use bytes::Bytes;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::net::unix::pipe::Sender;
use tokio::process::Command;

use super::pipe::Source;

/// `/bin/sh -c script` in `directory`, without the executor's own settings and join string.
pub(crate) fn shell(script: &str, directory: &Path) -> Command {
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(script).current_dir(directory);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"TOWLINE_") {
            command.env_remove(name);
        }
    }
    command
}

#[derive(Debug)]
pub(crate) enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
    /// The exit code, or minus the signal that killed it. It comes after all of the output.
    Exit(i32),
}

/// Dropping it before its exit kills its whole group. After the exit, what it left in the
/// background lives on.
pub(crate) struct Child {
    child: tokio::process::Child,
    group: Pid,
    stdout: Source,
    stderr: Source,
    exit: Option<i32>,
}

impl Child {
    /// Starts `command` in a new process group. Dropping the returned pipe closes its input.
    pub(crate) fn spawn(mut command: Command) -> io::Result<(Self, Sender)> {
        let (stdin, to_stdin) = io::pipe()?;
        let (from_stdout, stdout) = io::pipe()?;
        let (from_stderr, stderr) = io::pipe()?;
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        let input = Sender::from_owned_fd(to_stdin.into())?;
        let (stdout, stderr) = (Source::new(from_stdout)?, Source::new(from_stderr)?);
        let child = command.process_group(0).spawn()?;
        let group = child.id().and_then(|id| Pid::from_raw(id as i32));
        let child = Self {
            group: group.expect("a child that has not been waited for has an ID"),
            child,
            stdout,
            stderr,
            exit: None,
        };
        Ok((child, input))
    }

    /// Safe to cancel. Once it has given `Exit`, it gives nothing else.
    pub(crate) async fn next(&mut self) -> Output {
        let code = match self.exit {
            Some(code) => code,
            None => tokio::select! {
                Some(bytes) = self.stdout.read() => return Output::Stdout(bytes),
                Some(bytes) = self.stderr.read() => return Output::Stderr(bytes),
                status = self.child.wait() => {
                    let code = status.ok().and_then(|status| status.code().or(status.signal().map(|n| -n)));
                    *self.exit.insert(code.unwrap_or(-Signal::KILL.as_raw()))
                }
            },
        };
        let stdout = self.stdout.drain().map(Output::Stdout);
        let rest = stdout.or_else(|| self.stderr.drain().map(Output::Stderr));
        rest.unwrap_or(Output::Exit(code))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.exit.is_none() {
            let _ = kill_process_group(self.group, Signal::KILL);
        }
    }
}
