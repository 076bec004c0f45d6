//! Child processes, for the agent and for callers.
//!
//! A [`Child`] is one process and what it starts. [`exec`] runs one for an answer, [`live`] runs one
//! for as long as its caller stays, and [`table`] keeps those that outlive their callers.

mod arriving;
mod attach;
mod blocks;
mod capture;
mod child;
mod controls;
mod environment;
mod exec;
mod input;
mod launch;
mod linger;
mod live;
mod log;
mod login;
mod modes;
mod oom;
mod pace;
mod peer;
mod pipe;
mod script;
mod session;
mod shutdown;
mod table;
mod terminal;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use towline_shared::process::Spec;
use towline_shared::settings::at_least_one;
use towline_shared::units::parse_size;
use towline_shared::{ApiError, Reason};

use crate::users::User;

pub(crate) use arriving::{Arriving, Turn};
pub(crate) use attach::Reader;
pub(crate) use child::{Child, Output};
pub(crate) use environment::{added_variables, set_added_variables};
pub(crate) use exec::Execution;
pub(crate) use launch::shell;
pub(crate) use peer::{Heard, Inlet, Outlet, Source};
pub(crate) use shutdown::{Reach, terminate};
pub(crate) use table::{Label, Process};

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Commands")]
pub(crate) struct Settings {
    /// The commands, processes and shells that may run at once
    #[arg(long, default_value = "256", value_parser = at_least_one(), value_name = "N")]
    max_processes: usize,
    /// How much of each process's newest output is kept
    #[arg(long, default_value = "1MB", value_parser = parse_size, value_name = "SIZE")]
    process_buffer: u64,
}

pub(crate) struct Processes {
    settings: Settings,
    workspace: PathBuf,
    pub(crate) ping_interval: Duration,
    room: Arc<Semaphore>,
    table: table::Table,
}

/// Who asks for a child. SSH's clients expect it to be run as OpenSSH's server would run it, and
/// E2B's as E2B would.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caller {
    Api,
    Ssh,
    /// Its `cwd` starts at the user's home, its timeout kills only itself, and it ends when its output
    /// is closed.
    E2b {
        /// Without input it reads `/dev/null`.
        has_input: bool,
    },
}

/// An answer with output in it. That may be long, so it is beside the `outline` and empty there.
pub(crate) struct Printed<T> {
    pub(crate) outline: T,
    pub(crate) stdout: BoxStream<'static, io::Result<Bytes>>,
    pub(crate) stderr: BoxStream<'static, io::Result<Bytes>>,
}

/// A child that counts against the limit until this is dropped.
struct Launched {
    child: Child,
    input: pipe::Input,
    permit: OwnedSemaphorePermit,
}

impl Processes {
    pub(crate) fn new(settings: Settings, workspace: PathBuf, ping_interval: Duration) -> Self {
        let room = Arc::new(Semaphore::new(settings.max_processes));
        Self {
            settings,
            workspace,
            ping_interval,
            room,
            table: table::Table::default(),
        }
    }

    async fn start(&self, spec: Spec, caller: Caller) -> Result<Launched, ApiError> {
        let timeout = spec.timeout.map(duration).transpose()?;
        let user = User::resolve(spec.user.as_deref()).await?;
        let permit = self.room.clone().try_acquire_owned().map_err(|_| {
            let message = format!(
                "the instance is at its limit of {} processes",
                self.settings.max_processes
            );
            ApiError::new(Reason::TooManyProcesses, message)
        })?;
        let workspace = self.workspace.clone();
        // Starting a program reads the disk. Its pipes and its terminal must be its user's, who could
        // not otherwise open `/dev/stdout`.
        let start = user.spawn_blocking(move || launch::start(&spec, caller, &workspace));
        let (mut child, input) = start.await??;
        if let Some(timeout) = timeout {
            child.kill_after(timeout, matches!(caller, Caller::E2b { .. }));
        }
        Ok(Launched {
            child,
            input,
            permit,
        })
    }
}

fn duration(timeout: f64) -> Result<Duration, ApiError> {
    let timeout = Duration::try_from_secs_f64(timeout).ok();
    timeout
        .filter(|timeout| !timeout.is_zero())
        .ok_or_else(|| ApiError::invalid_field("timeout must be a number of seconds above 0"))
}
