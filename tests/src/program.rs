//! A command line that has not been started yet.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;

use crate::{Build, Process};

/// A program to run with none of the developer's own Towline or proxy settings.
#[derive(Clone)]
pub struct Program {
    name: String,
    words: Vec<OsString>,
    variables: Vec<(String, OsString)>,
}

impl Program {
    /// One of Towline's binaries.
    pub fn towline(name: &str) -> Self {
        Self::at(name, Build::Today.binary(name).into())
    }

    /// The same command line for `build`'s binary. It must not be [`under`](Self::under) another yet.
    pub fn of(mut self, build: Build) -> Self {
        self.words[0] = build.binary(&self.name).into();
        self
    }

    /// A program on the `PATH`.
    pub fn system(name: &str) -> Self {
        Self::at(name, name.into())
    }

    fn at(name: &str, path: OsString) -> Self {
        Self {
            name: name.to_owned(),
            words: vec![path],
            variables: Vec::new(),
        }
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.words.extend(args.iter().map(OsString::from));
        self
    }

    pub(crate) fn replace_flag(&mut self, flag: &str, value: &str) {
        let start = format!("{flag}=");
        self.words
            .retain(|word| !word.to_string_lossy().starts_with(&start));
        self.words.push(format!("{start}{value}").into());
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.into(), value.as_ref().into()));
        self
    }

    /// Runs it through a command that ends by executing its arguments, such as `unshare`.
    pub fn under(mut self, wrapper: &[&str]) -> Self {
        self.words.splice(..0, wrapper.iter().map(OsString::from));
        self
    }

    /// Runs the shell command `setup` first, in the same process.
    pub fn after(self, setup: &str) -> Self {
        self.under(&["sh", "-c", &format!("{setup} && exec \"$@\""), "sh"])
    }

    pub fn spawn(&self) -> Process {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        for (name, _) in env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            if upper.starts_with("TOWLINE_") || upper.ends_with("_PROXY") {
                command.env_remove(name);
            }
        }
        command.envs(self.variables.iter().cloned());
        die_with_this_thread(&mut command);
        Process::start(&self.name, command)
    }

    /// Runs it to a successful end, and returns its standard output.
    pub async fn output(&self) -> String {
        let mut process = self.spawn();
        assert_eq!(process.exit_code().await, Some(0), "{} failed", self.name);
        process.stdout()
    }

    /// Expects it to refuse to start, and returns what it said.
    pub async fn refusal(&self) -> String {
        let mut process = self.spawn();
        let code = process.exit_code().await;
        assert!(matches!(code, Some(1 | 2)), "it exited with {code:?}");
        assert_eq!(process.stdout(), "");
        process.log()
    }
}

/// Ends the child even if the test process is killed, when no `Drop` runs.
#[allow(unsafe_code, reason = "only the child itself can ask for this")]
fn die_with_this_thread(command: &mut Command) {
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
}
