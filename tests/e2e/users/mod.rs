//! An executor that runs as root and does its work as other users.

mod commands;
mod files;
mod isolation;
mod ports;
mod settings;
mod tools;

use std::ops::Deref;
use std::os::unix::fs::{MetadataExt, chown};

use towline_tests::{Folder, Program, Stack};

/// The default user.
const ANN: u32 = 1500;
const BOB: u32 = 1501;
/// A group of which only Bob is a member.
const TEAM: u32 = 1600;

/// Accounts that only the executor sees, their homes, and its data.
pub(crate) struct Machine(Folder);

pub(crate) struct Switching {
    stack: Stack,
    pub(crate) machine: Machine,
}

impl Machine {
    fn new() -> Self {
        let folder = Folder::empty();
        folder.chmod("", 0o755);
        let mut accounts = String::new();
        for (name, id) in [("root", 0), ("ann", ANN), ("bob", BOB)] {
            let home = folder.directory(name);
            chown(&home, Some(id), Some(id)).unwrap();
            folder.chmod(name, 0o700);
            accounts += &format!("{name}:x:{id}:{id}::{home}:/bin/sh\n");
        }
        folder.write("passwd", accounts);
        let groups = format!("root:x:0:\nann:x:{ANN}:\nbob:x:{BOB}:\nteam:x:{TEAM}:eve,bob\n");
        folder.write("group", groups);
        Self(folder)
    }

    fn runs(&self, executor: Program) -> Program {
        let root = self.root();
        executor
            // As an image sets it for its own user.
            .under(&["env", &format!("HOME={root}/ann")])
            .env("TOWLINE_DEFAULT_USER", "ann")
            .env("TOWLINE_DATA_DIR", self.path("data"))
            .after(&format!(
                "mount --bind {root}/passwd /etc/passwd && mount --bind {root}/group /etc/group"
            ))
            .under(&["unshare", "--mount"])
    }
}

impl Switching {
    pub(crate) async fn start(flags: &[&str]) -> Self {
        let machine = Machine::new();
        let stack = Stack::with_executor(|program, _| machine.runs(program.args(flags))).await;
        Self { stack, machine }
    }
}

impl Deref for Machine {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.0
    }
}

impl Deref for Switching {
    type Target = Stack;

    fn deref(&self) -> &Stack {
        &self.stack
    }
}

/// The user and the group.
#[track_caller]
fn owner(path: &str) -> (u32, u32) {
    let found = std::fs::symlink_metadata(path).expect(path);
    (found.uid(), found.gid())
}
