//! From what a caller asks for to a running child. Everything here blocks.

use std::io::ErrorKind;
use std::path::Path;

use tokio::process::Command as OsCommand;
use towline_shared::ApiError;
use towline_shared::process::{Command, Spec};

use super::child::Child;
use super::pipe::Input;
use crate::accounts::Account;
use crate::files::OnPath;

const SHELL: &str = "/bin/sh";

/// What the executor is told by its operator or by systemd, and its children must not be.
const PRIVATE: [&str; 4] = [
    "TOWLINE_",
    "NOTIFY_SOCKET",
    "WATCHDOG_",
    "CREDENTIALS_DIRECTORY",
];

/// `/bin/sh -c script` in `directory`.
pub(crate) fn shell(script: &str, directory: &Path) -> OsCommand {
    let mut command = program(SHELL, directory);
    command.arg("-c").arg(script);
    command
}

pub(super) fn start(spec: &Spec, workspace: &Path) -> Result<(Child, Input), ApiError> {
    let directory = workspace.join(spec.cwd.as_deref().unwrap_or_default());
    // Through `.`, so that a file and a directory that cannot be entered fail here too.
    if let Err(cause) = directory.join(".").metadata() {
        let message = format!("cannot use {} as cwd: {cause}", directory.display());
        return Err(ApiError::bad_request("invalid_cwd", message));
    }
    let user = (spec.login || spec.command.is_none()).then(User::current);
    let users_shell = user.as_ref().map_or(SHELL, |user| &user.shell);
    let mut command = match &spec.command {
        None => {
            let mut command = program(users_shell, &directory);
            command.arg0(format!(
                "-{}",
                users_shell.rsplit('/').next().unwrap_or_default()
            ));
            command
        }
        Some(Command::Shell(script)) => {
            let mut command = program(users_shell, &directory);
            command.arg("-c").arg(script);
            command
        }
        Some(Command::Arguments(arguments)) => {
            let (name, arguments) = arguments
                .split_first()
                .ok_or_else(|| invalid("command is an empty list"))?;
            let mut command = program(name, &directory);
            command.args(arguments);
            command
        }
    };
    if let Some(User { account, shell }) = user {
        command.env("SHELL", shell);
        command.envs(
            account
                .iter()
                .flat_map(|Account { name, .. }| [("USER", name), ("LOGNAME", name)]),
        );
        if std::env::var_os("HOME").is_none() {
            let home = account.as_ref().map(|account| Path::new(&account.home));
            command.env("HOME", home.unwrap_or(workspace));
        }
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

    let name = Path::new(command.as_std().get_program()).to_owned();
    let started = match &spec.pty {
        None => Child::spawn(command).map(|(child, stdin)| (child, Input::pipe(stdin))),
        Some(pty) => Child::spawn_in_terminal(command, pty),
    };
    started.or_else(|cause| {
        let reason = match cause.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => "program_not_found",
            ErrorKind::PermissionDenied
            | ErrorKind::InvalidInput
            | ErrorKind::ArgumentListTooLong
            | ErrorKind::InvalidFilename => "invalid_command",
            _ => return Err(cause).on("run", &name),
        };
        Err(ApiError::bad_request(
            reason,
            format!("cannot run {}: {cause}", name.display()),
        ))
    })
}

fn program(name: &str, directory: &Path) -> OsCommand {
    let mut command = OsCommand::new(name);
    command
        .current_dir(directory)
        .env("PWD", directory.components().as_path());
    for (name, _) in std::env::vars_os() {
        if PRIVATE
            .iter()
            .any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
        {
            command.env_remove(name);
        }
    }
    command
}

struct User {
    account: Option<Account>,
    shell: String,
}

impl User {
    /// A user that is not listed, or whose shell refuses logins, gets `/bin/sh`.
    fn current() -> Self {
        let id = rustix::process::geteuid().as_raw();
        let account = Account::find(|account| account.id == id).ok().flatten();

        let is_usable = |shell: &String| {
            Path::new(shell).is_file() && !shell.ends_with("/nologin") && !shell.ends_with("/false")
        };
        let listed = account.as_ref().map(|account| account.shell.clone());
        Self {
            account,
            shell: listed.filter(is_usable).unwrap_or(SHELL.to_owned()),
        }
    }
}

fn invalid(message: impl Into<String>) -> ApiError {
    ApiError::bad_request("invalid_command", message)
}
