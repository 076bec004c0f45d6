//! Agent input: a prompt with images and files, handed to the sandbox's agent.
//!
//! [`input`] takes a request in, [`turns`] starts its turn and records it in a [`session`], a
//! [`protocol`] talks to the agent, and [`routes`] and [`socket`] let callers watch the [`turn`].

mod input;
mod message;
mod protocol;
mod routes;
mod session;
mod socket;
mod table;
mod turn;
mod turns;

#[cfg(fuzzing)]
pub(crate) use input::fuzzing;

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::Instant;
use towline_shared::settings::at_least_one;
use towline_shared::units::{parse_duration, parse_size};
use towline_shared::{ApiError, Reason};

use input::Intake;
use protocol::Runner;
pub(crate) use routes::routes;
use session::Store;
use table::Turns;
use turn::Bounds;
use turns::Keys;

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
    intake: Intake,
    store: Store,
    turns: Turns,
    /// Held while a turn starts, so that checking a session and claiming it are one step.
    starting: tokio::sync::Mutex<Keys>,
    turn_timeout: Duration,
    max_turns: usize,
    bounds: Bounds,
    ping_interval: Duration,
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
            store: Store::new(data.join("sessions"), settings.max_sessions),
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

    fn check_configured(&self) -> Result<(), ApiError> {
        let message = "no agent is configured: start the executor with --agent or TOWLINE_AGENT";
        match self.is_configured() {
            true => Ok(()),
            false => Err(ApiError::new(Reason::NoAgent, message)),
        }
    }

    /// What callers may know it by. Its command could hold a key.
    fn name(&self) -> &str {
        let name = self.workspace.file_name().and_then(|name| name.to_str());
        name.unwrap_or("agent")
    }
}
