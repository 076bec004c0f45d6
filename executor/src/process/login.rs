//! A login shell that keeps its `PATH`.
//!
//! An image names its tools in `PATH`, and the `/etc/profile` of Debian and Alpine replaces that.
//! So the shell also reads `login.sh`, from the executor's memory, and no file of the image changes.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::sync::OnceLock;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{DumpableBehavior, dumpable_behavior};
use tokio::process::Command;

use super::environment::variable;
use super::script::base_name;

/// Those that read `/etc/profile`, and `$ENV` when they have a terminal.
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "ksh", "mksh"];

/// Makes `command`, which has its whole environment, a login shell. Returns what must come first on
/// its standard input.
pub(super) fn prepare(command: &mut Command, shell: &str, has_terminal: bool) -> Option<String> {
    let name = base_name(shell);
    command.arg0(format!("-{name}"));
    let hook = hook().filter(|_| SHELLS.contains(&name))?;
    command.env("TOWLINE_LOGIN_PATH", variable(command, "PATH")?);
    if !has_terminal {
        // With no line break, so that the caller's lines keep their numbers.
        return Some(format!(". {hook}; "));
    }
    if let Some(own) = variable(command, "ENV") {
        command.env("TOWLINE_LOGIN_ENV", own);
    }
    command.env("ENV", hook).env("TOWLINE_LOGIN_HOOK", hook);
    if name == "bash" {
        command.arg("--posix").env("TOWLINE_LOGIN_PROFILES", "1");
    }
    None
}

/// The path at which children can read `login.sh`, if there is one.
fn hook() -> Option<&'static str> {
    static HOOK: OnceLock<(File, String)> = OnceLock::new();
    if HOOK.get().is_none() {
        let published = publish().inspect_err(|cause| {
            tracing::warn!("a login shell gets the PATH of /etc/profile: {cause}");
        });
        let _ = HOOK.set(published.ok()?);
    }
    HOOK.get().map(|(_, path)| path.as_str())
}

fn publish() -> io::Result<(File, String)> {
    if dumpable_behavior()? != DumpableBehavior::Dumpable {
        return Err(io::Error::other(
            "children may not read this process's files",
        ));
    }
    let mut file = File::from(memfd_create("towline-login", MemfdFlags::CLOEXEC)?);
    file.write_all(include_bytes!("login.sh"))?;
    let own = std::fs::canonicalize("/proc/self")?;
    let path = format!("{}/fd/{}", own.display(), file.as_raw_fd());
    Ok((file, path))
}
