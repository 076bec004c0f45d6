//! One prompt, from its sending to the agent's answer or a cancel.

use std::pin::{Pin, pin};
use std::time::Duration;

use agent_client_protocol_schema::v1::{self as acp, AGENT_METHOD_NAMES as METHODS};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tokio::time::timeout;
use towline_shared::text::one_line;

use super::call_error::CallError;
use super::connection::Connection;
use super::news::FromAgent;
use super::permission::{self, Permissions};
use super::updates::Updates;
use crate::agent::protocol::Job;
use crate::agent::session::Failure;
use crate::agent::text::{Json, Object, Text};

/// How long an agent gets to stop a cancelled turn before it is killed.
const CANCEL_GRACE: Duration = Duration::from_secs(3);

/// Why a prompt has no result.
pub(super) enum Stop {
    /// The agent said and did nothing for it, so it is safe to send again.
    NotBegun(CallError),
    Failed(Failure),
}

pub(super) async fn run(
    connection: &Connection,
    session: &acp::SessionId,
    prompt: Json,
    job: &mut Job<'_>,
    policy: Permissions,
    mut halt: Pin<&mut impl Future<Output = Failure>>,
) -> Result<Text, Stop> {
    // The prompt is sent only once its call is awaited, which would be after the cancel.
    if let Some(failure) = halt.as_mut().now_or_never() {
        return Err(Stop::Failed(failure));
    }
    let turn = job.turn;
    let mut inbox = connection.listen(session);
    let request = Object::of(json!({"sessionId": session})).with("prompt", prompt);
    let mut call = pin!(connection.call_with(METHODS.session_prompt, request.into()));
    let mut updates = Updates::new(turn);
    let (mut deciding, mut undecided) = (FuturesUnordered::new(), Vec::new());
    let failure = loop {
        let (news, ended) = tokio::select! {
            biased;
            failure = &mut halt => break failure,
            Some((id, outcome)) = deciding.next() => {
                undecided.retain(|waiting| *waiting != id);
                connection.decide(&id, outcome).await;
                continue;
            }
            Some(news) = inbox.recv() => (vec![news], None),
            ended = &mut call => (std::iter::from_fn(|| inbox.try_recv().ok()).collect(), Some(ended)),
        };
        let hear = async {
            for news in news {
                match news {
                    FromAgent::Update(update) => updates.add(update).await?,
                    FromAgent::Permission { id, call, options } => {
                        undecided.push(id.clone());
                        let tool = updates.describe(call).await?;
                        let outcome = permission::decide(policy, turn, tool, options).await?;
                        deciding.push(async { (id, outcome.await) });
                    }
                }
            }
            Ok(())
        };
        match (hear.await, ended) {
            (Ok(()), None) => {}
            (Err(failure), None) => break failure,
            (Err(failure), Some(_)) => return Err(Stop::Failed(failure)),
            (Ok(()), Some(Err(error))) if !updates.has_begun() => {
                return Err(Stop::NotBegun(error));
            }
            (Ok(()), Some(Err(error))) => return Err(Stop::Failed(error.into())),
            (Ok(()), Some(Ok(answer))) => {
                *job.warning = cut_short(&answer);
                return updates.finish().await.map_err(Stop::Failed);
            }
        }
    };

    inbox.close();
    while let Some(news) = inbox.recv().await {
        if let FromAgent::Permission { id, .. } = news {
            undecided.push(id);
        }
    }
    let stop = async {
        let cancel = acp::CancelNotification::new(session.clone());
        connection.notify(METHODS.session_cancel, &cancel).await;
        for id in undecided {
            let cancelled = acp::RequestPermissionOutcome::Cancelled;
            connection.decide(&id, cancelled).await;
        }
        call.await
    };
    if timeout(CANCEL_GRACE, stop).await.is_err() {
        connection.kill();
    }
    Err(Stop::Failed(failure))
}

/// Why the agent stopped before the end of its answer, if it did. The schema's list of reasons is
/// closed, and a new one must not cost the caller the answer.
fn cut_short(answer: &Value) -> Option<String> {
    let reason = answer["stopReason"]
        .as_str()
        .filter(|&reason| reason != "end_turn")?;
    Some(format!("the agent stopped early: {}", one_line(reason, 64)))
}
