//! The one environment of commands, shells and the agent: the executor's own, with the gaps filled.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use parking_lot::Mutex;
use tokio::process::Command;

use crate::accounts::Account;
use crate::users::User;

pub(super) const SHELL: &str = "/bin/sh";

/// What container engines give an image that names none.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Prefixes of what the executor is told by its operator or by systemd, and its children must not be.
const PRIVATE: [&str; 2] = ["TOWLINE_", "WATCHDOG_"];

/// With this before its name, a variable is for children alone, and wins over all that is set here.
const FOR_CHILDREN: &str = "TOWLINE_ENV_";

/// What describes the service or the session that the executor was started in, and not its children.
const STALE: [&str; 10] = [
    "NOTIFY_SOCKET",
    "CREDENTIALS_DIRECTORY",
    "INVOCATION_ID",
    "JOURNAL_STREAM",
    "SYSTEMD_EXEC_PID",
    "SSH_CLIENT",
    "SSH_CONNECTION",
    "SSH_TTY",
    // bash reads `~/.bashrc` for an SSH command only if it is the first shell.
    "SHLVL",
    "OLDPWD",
];

/// The gateway's variables, which win over the executor's own.
static ADDED: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

pub(crate) fn set_added_variables(variables: BTreeMap<String, String>) {
    *ADDED.lock() = variables;
}

pub(crate) fn added_variables() -> BTreeMap<String, String> {
    ADDED.lock().clone()
}

/// What a child is told of its user.
pub(super) struct Identity {
    inherits_variables: bool,
    account: Option<Account>,
    pub(super) shell: String,
}

impl Identity {
    /// That of the thread's user. A user that is not listed, or whose shell refuses logins, gets `/bin/sh`.
    pub(super) fn current() -> Self {
        let user = User::current();
        let account = user.account();

        let is_usable = |shell: &String| {
            Path::new(shell).is_file() && !shell.ends_with("/nologin") && !shell.ends_with("/false")
        };
        let listed = account.as_ref().map(|account| account.shell.clone());
        Self {
            inherits_variables: user.inherits_variables(),
            account,
            shell: listed.filter(is_usable).unwrap_or(SHELL.to_owned()),
        }
    }

    /// The program `name`, to be run in `directory`.
    pub(super) fn command(&self, name: &str, directory: &Path, workspace: &Path) -> Command {
        let mut command = Command::new(name);
        command
            .current_dir(directory)
            .env("PWD", directory.components().as_path());
        for (name, _) in std::env::vars_os() {
            let is_private = |prefix: &&str| name.as_encoded_bytes().starts_with(prefix.as_bytes());
            if PRIVATE.iter().any(is_private) || STALE.iter().any(|stale| name == *stale) {
                command.env_remove(name);
            }
        }

        let account = self.account.as_ref();
        let user = account.map(|account| account.name.as_ref());
        let home = account.map_or(workspace.as_os_str(), |account| account.home.as_ref());
        for (name, default) in [
            ("PATH", Some(PATH.as_ref())),
            ("HOME", Some(home)),
            ("SHELL", Some(self.shell.as_ref())),
            ("USER", user),
            ("LOGNAME", user),
        ] {
            let is_missing = std::env::var_os(name).is_none_or(|value| value.is_empty());
            if is_missing || (!self.inherits_variables && name != "PATH") {
                match default {
                    Some(default) => command.env(name, default),
                    None => command.env_remove(name),
                };
            }
        }
        command.envs(added_variables());
        for (name, value) in std::env::vars_os() {
            let name = name.to_str().and_then(|it| it.strip_prefix(FOR_CHILDREN));
            if let Some(name) = name.filter(|name| !name.is_empty()) {
                command.env(name, value);
            }
        }
        command
    }

    /// A login describes the account, whatever the executor inherited. A service's own `SHELL` is
    /// often `nologin`, which tmux and editors would start.
    pub(super) fn log_in(&self, command: &mut Command) {
        command.env("SHELL", &self.shell);
        if let Some(account) = &self.account {
            command.envs([("USER", &account.name), ("LOGNAME", &account.name)]);
        }
    }
}

/// The variable `name` as `command` will see it.
pub(super) fn variable(command: &Command, name: &str) -> Option<OsString> {
    match command.as_std().get_envs().find(|(key, _)| *key == name) {
        Some((_, changed)) => changed.map(ToOwned::to_owned),
        None => std::env::var_os(name),
    }
}
