//! A running child: its output, its signals and its end.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::{Folder, until};

const LINES_SHOWN_ON_FAILURE: usize = 40;

/// Killed when dropped.
pub struct Process {
    name: String,
    child: Child,
    /// Its home and working directory, which also holds its output.
    home: Folder,
}

impl Process {
    pub(crate) fn start(name: &str, mut command: Command) -> Self {
        let home = Folder::empty();
        command
            .current_dir(home.root())
            .env("HOME", home.root())
            .env_remove("XDG_CONFIG_HOME")
            .env_remove("XDG_STATE_HOME")
            .stdin(Stdio::null())
            .stdout(File::create(home.path("stdout")).unwrap())
            .stderr(File::create(home.path("stderr")).unwrap());
        let child = command.spawn();
        Self {
            name: name.to_owned(),
            child: child.unwrap_or_else(|error| panic!("cannot start {name}: {error}")),
            home,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn home(&self) -> &str {
        self.home.root()
    }

    /// Blocks until its end, for a `Drop`.
    pub(crate) fn wait(&mut self) {
        let _ = self.child.wait();
    }

    pub fn stdout(&self) -> String {
        self.home.text("stdout")
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        self.home.text("stderr")
    }

    /// Waits for a line of the log that holds `text`, and returns that line.
    pub async fn logs(&self, text: &str) -> String {
        let find = || {
            let log = self.log();
            let mut lines = log.split_inclusive('\n');
            let line = lines.find(|line| line.contains(text) && line.ends_with('\n'));
            line.map(str::to_owned)
        };
        let what = format!("{} logs {text:?}", self.name);
        until(&what, async || find().is_some()).await;
        find().unwrap()
    }

    /// Waits until standard output holds `text`.
    pub async fn prints(&mut self, text: &str) {
        until(&format!("{} prints {text:?}", self.name), async || {
            let running = self.is_running();
            let printed = self.stdout().contains(text);
            assert!(printed || running, "{} exited early", self.name);
            printed
        })
        .await;
    }

    /// The line that `--json` prints when the program is ready.
    pub async fn ready(&mut self) -> Value {
        self.prints("\n").await;
        serde_json::from_str(&self.stdout()).expect("standard output is one line of JSON")
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for its end. `None` is death by a signal.
    pub async fn exit_code(&mut self) -> Option<i32> {
        until(&format!("{} exits", self.name), async || !self.is_running()).await;
        self.child.wait().unwrap().code()
    }

    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "{} has already exited", self.name);
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    /// Sends SIGTERM and expects a clean exit.
    pub async fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        assert_eq!(self.exit_code().await, Some(0), "{} on SIGTERM", self.name);
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.exit_code().await;
    }

    /// The sizes of the files in `folder` that it has open, those without a name included.
    pub fn open_file_sizes(&self, folder: &Folder) -> Vec<u64> {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap();
        let size = |descriptor: PathBuf| {
            let target = fs::read_link(&descriptor).ok()?;
            let metadata = fs::metadata(&descriptor).ok()?;
            (target.starts_with(folder.root()) && metadata.is_file()).then_some(metadata.len())
        };
        descriptors
            .flatten()
            .filter_map(|fd| size(fd.path()))
            .collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let status = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let skipped = log.lines().count().saturating_sub(LINES_SHOWN_ON_FAILURE);
            let code = status.ok().and_then(|status| status.code());
            eprintln!("--- {} (exit code {code:?}) ---", self.name);
            for line in log.lines().skip(skipped) {
                eprintln!("{line}");
            }
        }
    }
}
