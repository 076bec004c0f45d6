//! A running `towline-executor`.

use crate::{Folder, Instance, Process, Program, until};

pub struct Executor {
    pub process: Process,
    pub workspace: Folder,
}

impl Executor {
    /// Starts one, and waits until `instance` is running.
    pub async fn join(instance: &Instance, flags: &[&str]) -> Self {
        let executor = Self::spawn(Self::program(&instance.join).args(flags));
        executor.process.logs("tunnel up").await;
        instance.becomes("running").await;
        executor
    }

    pub fn program(join: &str) -> Program {
        Program::towline("towline-executor").env("TOWLINE_JOIN", join)
    }

    /// Starts `program` in an empty workspace, and waits for nothing.
    pub fn spawn(program: Program) -> Self {
        Self::spawn_in(Folder::empty(), program)
    }

    pub fn spawn_in(workspace: Folder, program: Program) -> Self {
        Self {
            process: program.env("TOWLINE_WORKSPACE", workspace.root()).spawn(),
            workspace,
        }
    }

    /// Waits until part of an upload has reached the disk. The files that were there must be small.
    pub async fn is_writing(&self) {
        until("the executor has written part of an upload", async || {
            let sizes = self.process.open_file_sizes(&self.workspace);
            sizes.iter().any(|&size| size > 1024)
        })
        .await;
    }

    /// Waits until it has let go of every file in the workspace.
    pub async fn closes_its_files(&self) {
        until("the executor closes its files", async || {
            self.process.open_file_sizes(&self.workspace).is_empty()
        })
        .await;
    }
}
