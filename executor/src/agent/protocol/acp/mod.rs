//! The `acp` protocol: one long-lived process that speaks version 1 of the Agent Client Protocol.
//!
//! The agent may be newer than the executor in its image, so a kind of update, content or option
//! that the schema does not know is passed over, and fails nothing.

mod call_error;
mod connection;
mod diff;
mod exchange;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod news;
mod peer;
mod permission;
mod pool;
mod prompt;
mod terminal;
mod tool_news;
mod tools;
mod updates;

use std::pin::{Pin, pin};

use agent_client_protocol_schema::v1::SessionId;

use call_error::CallError;
use exchange::Stop;
use permission::Permissions;
use pool::{Claim, Pool};

use super::{Job, Runner};
use crate::agent::session::Failure;
use crate::agent::text::Text;
use crate::task;

#[derive(Debug, Clone, Copy, clap::Args)]
#[group(skip)]
pub(super) struct Settings {
    /// What becomes of an ACP agent's requests for permission
    #[arg(long, default_value = "ask", ignore_case = true, value_name = "POLICY")]
    agent_permissions: Permissions,
    /// The sessions that an ACP agent keeps open between turns. Others are loaded when next used
    #[arg(long, default_value = "4", value_name = "N")]
    max_idle_sessions: usize,
}

pub(super) struct Client {
    pool: Pool,
    permissions: Permissions,
}

impl Client {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            pool: Pool::new(settings.max_idle_sessions),
            permissions: settings.agent_permissions,
        }
    }

    pub(super) async fn run(
        &self,
        runner: &Runner,
        mut job: Job<'_>,
        halt: impl Future<Output = Failure>,
    ) -> Result<Text, Failure> {
        let mut halt = pin!(halt);
        let mut stored = job.past.agent_session.clone();
        let mut claim = tokio::select! {
            claim = self.pool.claim(runner, &job.turn.session_id, stored.as_deref()) => claim?,
            failure = &mut halt => return Err(failure),
        };
        let (mut knows_history, mut was_idle, mut may_log_in) = (true, true, true);
        let mut lost = None;
        loop {
            let Some(session) = claim.session.clone() else {
                (claim, knows_history) =
                    open(claim, lost.take(), stored.clone(), halt.as_mut()).await?;
                was_idle = false;
                continue;
            };
            let peer = claim.peer.clone();
            let prompt = prompt::build(&job, &peer, knows_history).await?;
            let outcome = exchange::run(
                &peer.connection,
                &session,
                prompt,
                &mut job,
                self.permissions,
                halt.as_mut(),
            )
            .await;
            // After a failure, the agent may not have kept the history that came with the prompt.
            if outcome.is_ok() || job.past.history.is_empty() {
                job.past.agent_session = Some(session.to_string());
            }
            match outcome {
                Ok(result) => return Ok(result),
                Err(Stop::NotBegun(error)) if error.needs_login() && may_log_in => {
                    may_log_in = false;
                    tokio::select! {
                        logged_in = peer.log_in(error) => logged_in?,
                        failure = &mut halt => return Err(failure),
                    }
                }
                // Load it again. If that is what has just been done, start a new one.
                Err(Stop::NotBegun(error)) if error.is_lost_session() && knows_history => {
                    lost = claim.session.take();
                    stored = stored.filter(|_| was_idle);
                }
                Err(Stop::NotBegun(error)) => return Err(error.into()),
                Err(Stop::Failed(failure)) => return Err(failure),
            }
        }
    }
}

/// Gives the claim a session, and says whether that is the `stored` one, with its history. What
/// the agent may still hold of a `lost` one is closed first.
async fn open(
    mut claim: Claim,
    lost: Option<SessionId>,
    stored: Option<String>,
    halt: Pin<&mut impl Future<Output = Failure>>,
) -> Result<(Claim, bool), Failure> {
    let peer = claim.peer.clone();
    // In a task, so that a session which opens after a cancel is still counted, and closed.
    let opening = task::spawn(async move {
        if let Some(lost) = lost {
            claim.peer.close(&lost).await;
        }
        let (session, knows_history) = claim.peer.open(stored).await?;
        claim.session = Some(session);
        Ok::<_, CallError>((claim, knows_history))
    });
    tokio::select! {
        opened = opening => Ok(opened.map_err(|_| Failure::Interrupted)??),
        failure = halt => {
            // Left alone, an agent that hangs here would time out every later turn too.
            if matches!(failure, Failure::Timeout(_)) {
                peer.connection.kill();
            }
            Err(failure)
        }
    }
}
