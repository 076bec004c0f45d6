//! The daemon inside a sandbox. It dials the frontend and serves HTTP on the tunnel's streams.

mod accounts;
mod agent;
mod answer;
mod cgroup;
mod chunks;
mod dial;
mod files;
#[cfg(fuzzing)]
pub mod fuzzing;
mod gateway;
mod memory;
mod multipart;
mod ports;
mod process;
mod proxy;
mod request;
mod serve;
mod sse;
mod stats;
mod streams;
mod task;
mod trust;
mod tunnel;
mod users;
mod utf8;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::fs::{Access, AtFlags, CWD};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use towline_shared::units::parse_duration;
use towline_shared::{JoinString, limits};

use crate::agent::Agent;
use crate::files::own_folder;
use crate::files::resumable::ResumableUploads;
use crate::process::{Processes, Reach};
use crate::serve::{Routes, rest};
use crate::streams::Streams;
use crate::users::User;
pub use crate::users::for_users;

/// What processes get after SIGTERM, beyond what requests have left of the grace. The default grace
/// and this fit within the 15 s that the launcher gives a container.
const PROCESS_GRACE: Duration = Duration::from_secs(4);

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Settings {
    /// The directory that the agent runs in, created if missing
    #[arg(long, default_value = ".", value_name = "DIR")]
    workspace: PathBuf,
    /// Where the executor keeps what must outlast it [default: .co/towline in the workspace, or with
    /// --default-user /var/lib/towline-executor]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Do all work as this NAME, UID or UID:GID, unless a request names another user. It needs root
    #[arg(long, value_name = "USER")]
    default_user: Option<String>,
    /// The time between pings on a WebSocket. Event streams get a comment twice as often
    #[arg(long, default_value = "30s", value_parser = parse_duration, value_name = "TIME")]
    ping_interval: Duration,
    /// The longest pause between attempts to reach the frontend
    #[arg(long, default_value = "5s", value_parser = parse_duration, value_name = "TIME")]
    max_reconnect_pause: Duration,
    /// How long requests under way get to finish after SIGTERM
    #[arg(long, default_value = limits::SHUTDOWN_GRACE, value_parser = parse_duration, value_name = "TIME")]
    shutdown_grace: Duration,
    #[command(flatten)]
    memory: memory::Settings,
    #[command(flatten)]
    agent: agent::Settings,
    #[command(flatten)]
    files: files::Settings,
    #[command(flatten)]
    processes: process::Settings,
}

/// Why an executor's work is over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// It was asked to stop.
    Stopped,
    /// Its instance was deleted.
    Deleted,
    /// Another executor joined as its instance.
    Replaced,
}

/// How the executor reaches its frontend.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DialMode {
    Direct,
    /// Through `HTTPS_PROXY` if that is set, unless `NO_PROXY` names the frontend.
    ByEnvironment,
    /// At this Unix socket, whatever the join string says.
    Socket(PathBuf),
}

pub struct Executor {
    agent: Arc<Agent>,
    uploads: Arc<ResumableUploads>,
    routes: Routes,
    max_reconnect_pause: Duration,
    shutdown_grace: Duration,
    is_container_stopping: Box<dyn Fn() -> bool + Send + Sync>,
}

impl Executor {
    pub fn new(settings: Settings) -> anyhow::Result<Self> {
        if let Some(name) = &settings.default_user {
            users::set_default(name)
                .with_context(|| format!("cannot use {name:?} as the default user"))?;
        }
        let workspace = prepare_workspace(&settings.workspace).with_context(|| {
            let workspace = settings.workspace.display();
            format!("cannot use {workspace} as the workspace; choose another with --workspace")
        })?;
        let data = match settings.default_user {
            Some(_) => private_data(settings.data_dir)?,
            None => std::path::absolute(
                settings
                    .data_dir
                    .unwrap_or(workspace.join(own_folder::DATA)),
            )?,
        };
        memory::set_up(&settings.memory, data.clone());
        // An older executor may have made them.
        User::default().run(|| own_folder::hide(&workspace.join(".co/uploads")));
        for folder in [data.join("sessions"), data.join("resumable")] {
            own_folder::hide(&folder);
        }
        let uploads = Arc::new(ResumableUploads::new(
            &settings.files,
            data.join("resumable"),
        ));
        let processes = Arc::new(Processes::new(
            settings.processes,
            workspace.clone(),
            settings.ping_interval,
        ));
        let agent = Arc::new(Agent::new(
            settings.agent,
            workspace.clone(),
            &data,
            settings.ping_interval,
        ));
        Ok(Self {
            routes: Routes::new([
                serve::e2b::files::routes(settings.files.clone(), settings.ping_interval),
                rest::files::routes(settings.files, uploads.clone(), settings.ping_interval),
                rest::agent::routes(agent.clone()),
                rest::process::routes(processes.clone()),
                rest::ports::routes(settings.ping_interval),
                rest::stats::routes(&workspace, agent.clone()),
                serve::sftp::routes(&workspace),
                serve::e2b::process::routes(processes),
            ]),
            agent,
            uploads,
            max_reconnect_pause: settings.max_reconnect_pause,
            shutdown_grace: settings.shutdown_grace,
            is_container_stopping: Box::new(|| false),
        })
    }

    /// For an executor under its own init. If `is_stopping` says at a stop that the container ends
    /// with the executor, every process in it gets SIGTERM.
    pub fn in_container(mut self, is_stopping: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.is_container_stopping = Box::new(is_stopping);
        self
    }

    pub fn has_agent(&self) -> bool {
        self.agent.is_configured()
    }

    /// Keeps a tunnel to the frontend up until `stop`, or until the frontend says that it is over.
    pub async fn run(
        self,
        join: &JoinString,
        mode: DialMode,
        stop: CancellationToken,
    ) -> anyhow::Result<Exit> {
        let mut dialer = dial::Dialer::new(join, mode)?;
        let streams = Streams::new(self.routes.clone(), stop.clone());
        let (disconnected, wound_down) = (CancellationToken::new(), CancellationToken::new());
        let serve = async {
            let pause = self.max_reconnect_pause;
            let exit = tunnel::maintain(&mut dialer, &streams, &stop, &wound_down, pause).await;
            disconnected.cancel();
            if exit == Exit::Stopped {
                wound_down.cancelled().await;
            }
            exit
        };
        let wind_down = async {
            stop.cancelled().await;
            self.wind_down(&streams, &disconnected).await;
            wound_down.cancel();
            std::future::pending().await
        };
        tokio::select! {
            exit = serve => Ok(exit),
            never = wind_down => never,
            never = self.agent.expire_uploads() => match never {},
            never = self.uploads.expire() => match never {},
        }
    }

    /// Requests finish first, since they may need the processes. The tunnel stays up meanwhile, so
    /// that callers hear how their commands and turns ended.
    async fn wind_down(&self, streams: &Streams, disconnected: &CancellationToken) {
        let drain = |grace| disconnected.run_until_cancelled(streams.drain(grace));
        let began = Instant::now();
        drain(self.shutdown_grace).await;
        let left = self.shutdown_grace.saturating_sub(began.elapsed());
        let reach = match (self.is_container_stopping)() {
            true => Reach::Container,
            false => Reach::Children,
        };
        self.agent.interrupt();
        if process::terminate(reach, left.saturating_add(PROCESS_GRACE)).await {
            drain(limits::LAST_DELIVERY).await;
        }
    }
}

fn private_data(chosen: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    let data = std::path::absolute(chosen.unwrap_or(users::DATA.into()))?;
    users::protect_data(&data).with_context(|| {
        let data = data.display();
        format!("cannot keep data in {data} with a default user; choose another with --data-dir")
    })?;
    Ok(data)
}

fn prepare_workspace(path: &std::path::Path) -> anyhow::Result<PathBuf> {
    users::set_up_workspace(path)?;
    let path = path.canonicalize()?;
    ensure!(path.to_str().is_some(), "its name is not UTF-8");
    let user = User::default();
    let may_write = || rustix::fs::accessat(CWD, &path, Access::WRITE_OK, AtFlags::EACCESS);
    if user.is_switched() && user.run(may_write).is_err() {
        let workspace = path.display();
        tracing::warn!("the default user cannot write in the workspace {workspace}; chown it");
    }
    Ok(path)
}
