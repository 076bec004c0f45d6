//! Podman, and the images that `tests/images.sh` imports into it.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::{Folder, Process, Program};

const SETTINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/containers.conf");

pub struct Podman;

impl Podman {
    /// A minimal Debian with systemd.
    pub const DEBIAN: &str = "localhost/towline-test-debian";
    /// A static busybox and no libc.
    pub const BUSYBOX: &str = "localhost/towline-test-busybox";

    /// `podman` with the settings that let it run inside another container.
    pub fn program(args: &[&str]) -> Program {
        Program::system("podman")
            .env("CONTAINERS_CONF", SETTINGS)
            .args(args)
    }

    /// Removes containers and their volumes. It blocks and cannot fail, for a `Drop`.
    pub fn remove(names: &[String]) {
        let _ = Command::new("podman")
            .env("CONTAINERS_CONF", SETTINGS)
            .args(["rm", "--force", "--ignore", "--time=0", "--volumes"])
            .args(names)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status();
    }

    /// The absolute path of an executor that runs in any image.
    pub fn static_executor() -> String {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/static/towline-executor");
        let path = path.canonicalize().expect("run tests/static-executor.sh");
        path.to_str().unwrap().to_owned()
    }
}

/// Removed when dropped.
pub struct Container {
    /// `podman run`, which passes on the output and the exit code of PID 1.
    pub process: Process,
    pub name: String,
    /// Reserves the name.
    _token: Folder,
}

impl Container {
    /// Takes the arguments of `podman run`, and waits for nothing.
    pub fn run(args: &[&str]) -> Self {
        let token = Folder::empty();
        let name = token.root().rsplit('/').next().unwrap().to_owned();
        // The timeout covers a test process that is killed, where no `Drop` runs.
        let run = Podman::program(&["run", "--pull=never", "--timeout=600", "--name", &name]);
        Self {
            process: run.args(args).spawn(),
            name,
            _token: token,
        }
    }

    /// A shell command inside it.
    pub fn shell(&self, command: &str) -> Program {
        Podman::program(&["exec", &self.name, "sh", "-ec", command])
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        Podman::remove(std::slice::from_ref(&self.name));
    }
}
