//! From what a caller asks for to a running child. Everything here blocks, and runs as the child's user.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::process::Command as OsCommand;
use towline_shared::process::{Command, Spec};
use towline_shared::{ApiError, Reason};

use super::child::Child;
use super::environment::{Identity, SHELL};
use super::linger::Linger;
use super::pipe::Input;
use super::terminal::Terminal;
use super::{Caller, login, script};
use crate::files::{OnPath, expand_home};
use crate::users::restore_workspace;

pub(super) const LIMITS: &str = "; Linux allows 128 KB in one argument or variable, and usually \
    2 MB in a whole command. Upload a file, or use standard input";

const NO_MORE_PROCESSES: &str = "; the sandbox is at its own limit on processes and threads. End \
    some, or raise that limit";

/// `/bin/sh -c script` in the workspace.
pub(crate) fn shell(script: &str, workspace: &Path) -> OsCommand {
    // If this fails, so does the start.
    let _ = restore_workspace(workspace);
    program(
        &Identity::current(),
        SHELL,
        &["-c", script],
        workspace,
        workspace,
    )
}

pub(super) fn start(
    spec: &Spec,
    caller: Caller,
    workspace: &Path,
) -> Result<(Child, Input), ApiError> {
    let (user, directory) = (Identity::current(), directory(spec, caller, workspace)?);
    let (name, arguments) = match &spec.command {
        None => (&*user.shell, Vec::new()),
        Some(Command::Shell(script)) if spec.login => (&*user.shell, vec!["-c", script]),
        Some(Command::Shell(script)) => (SHELL, vec!["-c", script]),
        Some(Command::Arguments(words)) => {
            let (name, arguments) = words
                .split_first()
                .ok_or_else(|| invalid("command is an empty list"))?;
            (&**name, arguments.iter().map(String::as_str).collect())
        }
    };
    let mut command = program(&user, name, &arguments, &directory, workspace);
    if spec.login || spec.command.is_none() {
        user.log_in(&mut command);
    }
    if spec.pty.is_some() {
        command.env("TERM", "xterm-256color");
    }
    if let Some(name) = spec
        .env
        .keys()
        .find(|name| name.is_empty() || name.contains('='))
    {
        return Err(invalid(format!(
            "env has a name that is empty or holds `=`: {name:?}"
        )));
    }
    command.envs(&spec.env);
    if caller == Caller::Ssh {
        // As sshd names it. The shell's error messages begin with this.
        command.arg0(script::base_name(name));
    }
    let first_input = match spec.command {
        None => login::prepare(&mut command, name, spec.pty.is_some()),
        Some(_) => None,
    };
    spawn(command, spec, caller, first_input).or_else(|cause| refuse(name, cause))
}

fn program(
    user: &Identity,
    name: &str,
    arguments: &[&str],
    directory: &Path,
    workspace: &Path,
) -> OsCommand {
    let mut command = user.command(name, directory, workspace);
    command.args(script::fit(name, arguments).iter().map(|word| &**word));
    command
}

fn directory(spec: &Spec, caller: Caller, workspace: &Path) -> Result<PathBuf, ApiError> {
    let refusal = |path: &Path, cause: io::Error| {
        let message = format!("cannot use {} as cwd: {cause}", path.display());
        ApiError::new(Reason::InvalidCwd, message)
    };
    let given = Path::new(spec.cwd.as_deref().unwrap_or_default());
    let home = || {
        expand_home(Path::new("~"))
            .ok()
            .filter(|home| home.is_dir())
    };
    let base = matches!(caller, Caller::E2b { .. }).then(home).flatten();
    let base = base.as_deref().unwrap_or(workspace);
    let directory = base.join(expand_home(given).map_err(|cause| refusal(given, cause))?);
    // A workspace that has been removed is made again. Starting somewhere else would turn a command's
    // relative paths on other files.
    let restored = match directory.starts_with(workspace) {
        true => restore_workspace(workspace),
        false => Ok(()),
    };
    // Through `.`, so that a file and a directory that cannot be entered fail here too.
    match restored.and_then(|()| directory.join(".").metadata()) {
        Ok(_) => Ok(directory),
        Err(cause) => Err(refusal(&directory, cause)),
    }
}

fn spawn(
    mut command: OsCommand,
    spec: &Spec,
    caller: Caller,
    first_input: Option<String>,
) -> io::Result<(Child, Input)> {
    let (mut child, input) = match &spec.pty {
        None if caller == (Caller::E2b { has_input: false }) => {
            let child = Child::spawn_reading(command, Stdio::null())?;
            (child, Input::default())
        }
        None => {
            let (child, stdin) = Child::spawn(command)?;
            if let Some(text) = first_input {
                // The pipe is empty, so this fails only if the child has already exited.
                let _ = rustix::io::write(&stdin, text.as_bytes());
            }
            (child, Input::pipe(stdin))
        }
        Some(pty) => {
            let (terminal, device) = Terminal::open(pty)?;
            if caller == Caller::Ssh {
                command.env("SSH_TTY", terminal.device_name()?);
            }
            Child::spawn_in_terminal(command, terminal, device)?
        }
    };
    match (&spec.pty, caller) {
        // Whoever logs out does not wait for their background jobs.
        (Some(_), _) if spec.login || spec.command.is_none() => child.set_linger(Linger::No),
        (None, Caller::Ssh) | (_, Caller::E2b { .. }) => child.set_linger(Linger::UntilClosed),
        _ => {}
    }
    Ok((child, input))
}

fn refuse<T>(name: &str, cause: io::Error) -> Result<T, ApiError> {
    let (reason, advice) = match cause.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => (Reason::ProgramNotFound, ""),
        ErrorKind::ArgumentListTooLong => (Reason::InvalidCommand, LIMITS),
        ErrorKind::WouldBlock => (Reason::TooManyProcesses, NO_MORE_PROCESSES),
        ErrorKind::PermissionDenied | ErrorKind::InvalidInput | ErrorKind::InvalidFilename => {
            (Reason::InvalidCommand, "")
        }
        _ => return Err(cause).on("run", Path::new(name)),
    };
    let message = format!("cannot run {name}: {cause}{advice}");
    Err(ApiError::new(reason, message))
}

fn invalid(message: impl Into<String>) -> ApiError {
    ApiError::new(Reason::InvalidCommand, message)
}
