//! A login shell that keeps its `PATH`.
//!
//! An image names its tools in `PATH`, and the `/etc/profile` of Debian and Alpine replaces that.
//! So the shell also reads `login.sh`, from a file in memory, and no file of the image changes.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};

use nix::libc::dup2;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::fcntl_dupfd_cloexec;
use tokio::process::Command;

use super::environment::variable;
use super::script::base_name;

/// Those that read `/etc/profile`, and `$ENV` when they have a terminal.
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "ksh", "mksh"];

/// The highest that every shell can close, as `login.sh` does.
const HOOK_DESCRIPTOR: RawFd = 9;
const HOOK: &str = "/proc/self/fd/9";

/// Makes `command`, which has its whole environment, a login shell. Returns what must come first on
/// its standard input.
pub(super) fn prepare(command: &mut Command, shell: &str, has_terminal: bool) -> Option<String> {
    let name = base_name(shell);
    command.arg0(format!("-{name}"));
    let path = variable(command, "PATH").filter(|_| SHELLS.contains(&name))?;
    if let Err(cause) = attach_hook(command) {
        tracing::warn!("a login shell gets the PATH of /etc/profile: {cause}");
        return None;
    }
    command.env("TOWLINE_LOGIN_PATH", path);
    if !has_terminal {
        // With no line break, so that the caller's lines keep their numbers.
        return Some(format!(". {HOOK}; "));
    }
    if let Some(own) = variable(command, "ENV") {
        command.env("TOWLINE_LOGIN_ENV", own);
    }
    command.env("ENV", HOOK).env("TOWLINE_LOGIN_HOOK", HOOK);
    if name == "bash" {
        command.arg("--posix").env("TOWLINE_LOGIN_PROFILES", "1");
    }
    None
}

/// Gives `command` a copy of `login.sh` at [`HOOK`]. A shared one could be changed by one user for all.
fn attach_hook(command: &mut Command) -> io::Result<()> {
    std::fs::metadata("/proc/self/fd")?;
    let mut file = File::from(memfd_create("towline-login", MemfdFlags::CLOEXEC)?);
    file.write_all(include_bytes!("login.sh"))?;
    // Duplicating a descriptor onto itself would leave it to be closed at the exec.
    let file = fcntl_dupfd_cloexec(file, HOOK_DESCRIPTOR + 1)?;
    #[allow(
        unsafe_code,
        reason = "there is no safe way to run code between fork and exec"
    )]
    // SAFETY: it makes one system call, and the descriptor that this replaces is only the child's copy.
    unsafe {
        command.pre_exec(move || match dup2(file.as_raw_fd(), HOOK_DESCRIPTOR) {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        });
    }
    Ok(())
}
