//! The ways of talking to an agent.

mod acp;
mod jsonl;
mod outgoing;
mod output;
mod text;

#[cfg(fuzzing)]
pub(crate) use acp::fuzzing;

use std::path::PathBuf;

use tokio::net::unix::pipe::Sender;
use towline_shared::limits::MB;
use towline_shared::units::show_size;

use super::input::Input;
use super::session::{Failure, Past};
use super::text::{Object, Text};
use super::turn::Turn;
use crate::process::{self, Child};
use crate::users::User;
use output::AgentOutput;

/// A turn's result, and one line of an agent that speaks JSON.
const MAX_RESULT: u64 = 16 * MB;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(super) struct Settings {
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
    #[command(flatten)]
    acp: acp::Settings,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Protocol {
    /// The prompt on standard input, the answer on standard output
    Text,
    /// The input as a line of JSON, and events as lines of JSON
    Jsonl,
    /// The Agent Client Protocol, with one process for all turns
    Acp,
}

pub(super) struct Runner {
    settings: Settings,
    workspace: PathBuf,
    acp: acp::Client,
}

/// One turn's work.
pub(super) struct Job<'a> {
    pub(super) turn: &'a Turn,
    pub(super) input: &'a Input,
    pub(super) past: &'a mut Past,
    /// For what the caller should know of a result.
    pub(super) warning: &'a mut Option<String>,
}

impl Runner {
    pub(super) fn new(settings: Settings, workspace: PathBuf) -> Self {
        Self {
            acp: acp::Client::new(settings.acp),
            settings,
            workspace,
        }
    }

    pub(super) fn has_command(&self) -> bool {
        self.settings
            .agent
            .as_ref()
            .is_some_and(|command| !command.trim().is_empty())
    }

    /// The turn's result. Once `halt` is ready, the turn and what it started are ended.
    pub(super) async fn run(
        &self,
        job: Job<'_>,
        halt: impl Future<Output = Failure>,
    ) -> Result<Text, Failure> {
        let run = match self.settings.agent_protocol {
            Protocol::Text => futures_util::future::Either::Left(text::run(self, job)),
            Protocol::Jsonl => futures_util::future::Either::Right(jsonl::run(self, job)),
            Protocol::Acp => return self.acp.run(self, job, halt).await,
        };
        tokio::select! {
            result = run => result,
            failure = halt => Err(failure),
        }
    }

    async fn spawn(&self) -> Result<(AgentOutput, Sender), Failure> {
        let script = self.settings.agent.clone().unwrap_or_default();
        let workspace = self.workspace.clone();
        // Starting a program reads the disk.
        let spawn = move || Child::spawn(process::shell(&script, &workspace));
        let spawned = User::default().spawn_blocking(spawn);
        let (child, stdin) = spawned
            .await
            .map_err(std::io::Error::from)
            .flatten()
            .map_err(|error| Failure::Agent(format!("the agent did not start: {error}")))?;
        Ok((AgentOutput::new(child), stdin))
    }
}

/// The event for a fragment of a message.
fn delta(kind: &str, content: Text) -> Object {
    Object::of(serde_json::json!({"type": kind, "delta": true})).with("content", content)
}

/// The start of an agent's own words for a failure, which its session's record will hold.
fn shortened(words: &str) -> &str {
    &words[..words.floor_char_boundary(16 * 1024)]
}

/// For a fault of the disk under a spool.
fn cannot_hold(cause: std::io::Error) -> Failure {
    Failure::Agent(format!("cannot hold the agent's output: {cause}"))
}

fn check_result_size(size: u64) -> Result<(), Failure> {
    match size > MAX_RESULT {
        true => Err(Failure::Agent(format!(
            "the agent printed over {}",
            show_size(MAX_RESULT)
        ))),
        false => Ok(()),
    }
}
