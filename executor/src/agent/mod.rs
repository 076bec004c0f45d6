//! Agent input: a prompt with images and files, handed to the sandbox's agent.

mod input;
mod routes;
mod text;

use std::path::PathBuf;
use std::time::Duration;

use tokio::time::Instant;
use towline_shared::units::parse_duration;

use input::Intake;
pub(crate) use routes::routes;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Agent")]
pub(crate) struct Settings {
    /// The agent: a shell command, run in the workspace
    #[arg(long, value_name = "CMD")]
    agent: Option<String>,
    /// How to talk to the agent
    #[arg(
        long,
        default_value = "text",
        ignore_case = true,
        value_name = "PROTOCOL"
    )]
    agent_protocol: Protocol,
    /// How long one turn may take
    #[arg(long, default_value = "1h", value_parser = parse_duration, value_name = "TIME")]
    turn_timeout: Duration,
    #[command(flatten)]
    input: input::Settings,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Protocol {
    /// The prompt on standard input, the answer on standard output
    Text,
}

pub(crate) struct Agent {
    command: Option<String>,
    protocol: Protocol,
    turn_timeout: Duration,
    workspace: PathBuf,
    intake: Intake,
    started: Instant,
}

impl Agent {
    pub(crate) fn new(settings: Settings, workspace: PathBuf) -> Self {
        Self {
            command: settings.agent.filter(|command| !command.trim().is_empty()),
            protocol: settings.agent_protocol,
            turn_timeout: settings.turn_timeout,
            intake: Intake::new(settings.input, &workspace),
            workspace,
            started: Instant::now(),
        }
    }

    pub(crate) fn is_configured(&self) -> bool {
        self.command.is_some()
    }

    /// What callers may know it by. Its command could hold a key.
    fn name(&self) -> &str {
        let name = self.workspace.file_name().and_then(|name| name.to_str());
        name.unwrap_or("agent")
    }
}
