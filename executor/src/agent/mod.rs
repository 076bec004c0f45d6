//! Agent input: a prompt with images and files, handed to the sandbox's agent.
//!
//! [`input`] takes a request in, [`turns`] starts its turn and records it in a [`session`], a
//! [`protocol`] talks to the agent, and callers watch the [`turn`] or look it up in [`sessions`].

mod changes;
mod events;
mod input;
mod message;
mod output;
mod protocol;
mod session;
mod sessions;
mod table;
pub(crate) mod text;
mod turn;
mod turns;

#[cfg(fuzzing)]
pub(crate) use {input::fuzzing, protocol::fuzzing as acp_fuzzing};

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Number;
use tokio::time::Instant;
use towline_shared::api::agent::{AcceptedInputs, FileLimits, Health, Healthy, Info};
use towline_shared::limits::MB;
use towline_shared::settings::at_least_one;
use towline_shared::units::{parse_duration, parse_size};
use towline_shared::{ApiError, Reason, VERSION, daemon};

pub(crate) use input::{Draft, Incoming, Intake, Kind, cannot_hold, parse, signature};
use protocol::Runner;
use session::Store;
use table::Turns;
use turn::Bounds;
pub(crate) use turn::{Event, Turn, Watcher, error_event, event_number, no_question};

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Agent")]
pub(crate) struct Settings {
    #[command(flatten)]
    runner: protocol::Settings,
    /// How long one turn may take
    #[arg(long, default_value = "1h", value_parser = parse_duration, value_name = "TIME")]
    turn_timeout: Duration,
    /// The turns that may run at once
    #[arg(long, default_value = "16", value_parser = at_least_one(), value_name = "N")]
    max_turns: usize,
    /// The sessions that are kept on disk
    #[arg(long, default_value = "1000", value_parser = at_least_one(), value_name = "N")]
    max_sessions: usize,
    /// How much of a turn's newest events is kept for callers who come back
    #[arg(long, default_value = "8MB", value_parser = parse_size, value_name = "SIZE")]
    event_buffer: u64,
    /// All of one turn's events. An agent that sends more has failed
    #[arg(long, default_value = "128MB", value_parser = parse_size, value_name = "SIZE")]
    max_agent_output: u64,
    #[command(flatten)]
    input: input::Settings,
}

pub(crate) struct Agent {
    runner: Runner,
    pub(crate) intake: Intake,
    store: Arc<Store>,
    turns: Turns,
    /// Held while a turn starts, so that checking a session and claiming it are one step.
    starting: tokio::sync::Mutex<()>,
    turn_timeout: Duration,
    max_turns: usize,
    bounds: Bounds,
    pub(crate) ping_interval: Duration,
    workspace: PathBuf,
    started: Instant,
}

impl Agent {
    pub(crate) fn new(
        settings: Settings,
        workspace: PathBuf,
        data: &Path,
        ping_interval: Duration,
    ) -> Self {
        Self {
            runner: Runner::new(settings.runner, workspace.clone()),
            intake: Intake::new(settings.input, &workspace),
            store: Arc::new(Store::new(data.join("sessions"), settings.max_sessions)),
            turns: Turns::default(),
            starting: tokio::sync::Mutex::default(),
            turn_timeout: settings.turn_timeout,
            max_turns: settings.max_turns,
            bounds: Bounds {
                kept: settings.event_buffer,
                total: settings.max_agent_output,
            },
            ping_interval,
            workspace,
            started: Instant::now(),
        }
    }

    pub(crate) fn is_configured(&self) -> bool {
        self.runner.has_command()
    }

    pub(crate) fn check_configured(&self) -> Result<(), ApiError> {
        let message = "no agent is configured: start the executor with --agent or TOWLINE_AGENT";
        match self.is_configured() {
            true => Ok(()),
            false => Err(ApiError::new(Reason::NoAgent, message)),
        }
    }

    pub(crate) async fn info(&self) -> Result<Info, ApiError> {
        let limits = self.intake.limits().await?;
        let whole = Number::from(limits.file_size / MB);
        let fractional = Number::from_f64(limits.file_size as f64 / MB as f64)
            .filter(|_| !limits.file_size.is_multiple_of(MB));
        Ok(Info {
            name: self.name().to_owned(),
            version: VERSION.to_owned(),
            workspace: self.workspace.clone(),
            accepted_inputs: AcceptedInputs {
                text: true,
                images: true,
                files: FileLimits {
                    max_file_size_mb: fractional.unwrap_or(whole),
                    max_files_per_request: limits.files,
                },
            },
        })
    }

    pub(crate) fn health(&self) -> Health {
        Health {
            status: Healthy::Healthy,
            agent: self.name().to_owned(),
            uptime: self.started.elapsed().as_secs(),
            tasks: daemon::live_tasks(),
        }
    }

    /// What callers may know it by. Its command could hold a key.
    fn name(&self) -> &str {
        let name = self.workspace.file_name().and_then(|name| name.to_str());
        name.unwrap_or("agent")
    }
}
