//! The `acp` protocol: one long-lived process that speaks version 1 of the Agent Client Protocol.
//!
//! Messages are read as plain JSON and not through a schema, so that an agent which is newer than
//! the executor in its image still works.

mod connection;
mod permission;
mod update;

use std::collections::VecDeque;
use std::fmt::Write;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::time::timeout;
use towline_shared::VERSION;
use towline_shared::text::{ESCAPED, one_line};

use connection::{Connection, FromAgent, cancellation};
pub(super) use permission::Permissions;

use super::outgoing::Inserts;
use super::{Job, Runner, check_result_size};
use crate::agent::session::{Failure, Message, SessionId};

/// How long an agent gets to stop a cancelled turn before it is killed.
const CANCEL_GRACE: Duration = Duration::from_secs(3);

/// The sessions that one process is remembered to have open. An older one is opened again.
const MAX_OPEN: usize = 1000;

#[derive(Default)]
pub(super) struct Client(tokio::sync::Mutex<Option<Arc<Peer>>>);

/// An agent that has been initialized.
struct Peer {
    connection: Connection,
    capabilities: Value,
    /// Our sessions, and the agent's names for them.
    open: Mutex<VecDeque<(SessionId, String)>>,
}

impl Client {
    pub(super) async fn run(
        &self,
        runner: &Runner,
        mut job: Job<'_>,
        halt: impl Future<Output = Failure>,
    ) -> Result<String, Failure> {
        let mut halt = pin!(halt);
        let peer = tokio::select! {
            peer = self.peer(runner) => peer?,
            failure = &mut halt => return Err(failure),
        };
        let (session, knows_history) = tokio::select! {
            opened = peer.open_session(runner, &mut job) => opened?,
            failure = &mut halt => {
                // Left alone, an agent that hangs here would time out every later turn too.
                if matches!(failure, Failure::Timeout(_)) {
                    peer.connection.kill();
                }
                return Err(failure);
            }
        };
        let (blocks, inserts) = peer.prompt(&job, knows_history);
        let connection = &peer.connection;
        let mut inbox = connection.listen(&session);
        let mut call = pin!(connection.call(
            "session/prompt",
            json!({"sessionId": session, "prompt": blocks}),
            inserts
        ));
        let (mut result, mut deciding, mut undecided) =
            (String::new(), FuturesUnordered::new(), Vec::new());
        let failure = loop {
            let (news, ended) = tokio::select! {
                biased;
                failure = &mut halt => break failure,
                Some(decision) = deciding.next() => {
                    let decision: Value = decision;
                    undecided.retain(|id| *id != decision["id"]);
                    connection.send(decision).await;
                    continue;
                }
                Some(news) = inbox.recv() => (vec![news], None),
                ended = &mut call => (std::iter::from_fn(|| inbox.try_recv().ok()).collect(), Some(ended)),
            };
            let heard = news.into_iter().try_for_each(|news| match news {
                FromAgent::Update(update) => {
                    let events = update::events(&update, &mut result);
                    events
                        .into_iter()
                        .try_for_each(|event| job.turn.emit(event).map(drop))?;
                    check_result_size(result.len())
                }
                FromAgent::Permission { id, request } => {
                    undecided.push(id.clone());
                    permission::decide(runner.settings.agent_permissions, job.turn, id, &request)
                        .map(|decision| deciding.push(decision))
                }
            });
            match (heard, ended) {
                (Ok(()), None) => {}
                (Err(failure), None) => break failure,
                (heard, Some(ended)) => {
                    *job.warning = cut_short(&heard.and(ended)?);
                    return Ok(result);
                }
            }
        };

        drop(inbox);
        let stop = async {
            connection.send(json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": session}})).await;
            for id in undecided {
                connection.send(cancellation(&id)).await;
            }
            call.await
        };
        if timeout(CANCEL_GRACE, stop).await.is_err() {
            connection.kill();
        }
        Err(failure)
    }

    /// The running agent, started if there is none.
    async fn peer(&self, runner: &Runner) -> Result<Arc<Peer>, Failure> {
        let mut current = self.0.lock().await;
        if let Some(peer) = current.as_ref().filter(|peer| peer.connection.is_alive()) {
            return Ok(peer.clone());
        }
        let (output, stdin) = runner.spawn()?;
        let connection = Connection::new(output, stdin);
        // The agent is in the sandbox, so it needs no files or terminals from its client.
        let hello = json!({"protocolVersion": 1, "clientCapabilities": {}, "clientInfo": {"name": "towline", "version": VERSION}});
        let answer = connection
            .call("initialize", hello, Inserts::default())
            .await?;
        let capabilities = answer["agentCapabilities"].clone();
        Ok(current
            .insert(Arc::new(Peer {
                connection,
                capabilities,
                open: Mutex::default(),
            }))
            .clone())
    }
}

impl Peer {
    /// The agent's name for the job's session, and whether the agent knows what was said in it.
    async fn open_session(
        &self,
        runner: &Runner,
        job: &mut Job<'_>,
    ) -> Result<(String, bool), Failure> {
        let ours = &job.turn.session_id;
        let stored = job.past.agent_session.as_ref();
        if let Some((_, theirs)) = self
            .open
            .lock()
            .iter()
            .find(|(id, theirs)| id == ours && Some(theirs) == stored)
        {
            return Ok((theirs.clone(), true));
        }
        let params = json!({"cwd": runner.workspace, "mcpServers": []});
        let mut loaded = None;
        if let Some(theirs) = stored.filter(|_| self.capabilities["loadSession"] == true) {
            let mut params = params.clone();
            params["sessionId"] = theirs.clone().into();
            let load = self
                .connection
                .call("session/load", params, Inserts::default());
            loaded = load.await.ok().map(|_| theirs.clone());
        }
        let knows_history = loaded.is_some();
        let theirs = match loaded {
            Some(theirs) => theirs,
            None => {
                let created = self
                    .connection
                    .call("session/new", params, Inserts::default())
                    .await?;
                let id = created["sessionId"].as_str().map(str::to_owned);
                id.ok_or_else(|| {
                    Failure::Agent("the agent answered session/new without a sessionId".to_owned())
                })?
            }
        };
        job.past.agent_session = Some(theirs.clone());
        let mut open = self.open.lock();
        open.truncate(MAX_OPEN - 1);
        open.push_front((ours.clone(), theirs.clone()));
        Ok((theirs, knows_history))
    }

    fn prompt(&self, job: &Job<'_>, knows_history: bool) -> (Vec<Value>, Inserts) {
        const IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');
        let text = |text: &str| json!({"type": "text", "text": text});
        let (mut blocks, mut inserts) = (Vec::new(), Inserts::default());
        if !knows_history && !job.past.messages.is_empty() {
            blocks.push(text(&transcript(&job.past.messages)));
        }
        blocks.push(text(&job.input.prompt));
        let takes_images = self.capabilities["promptCapabilities"]["image"] == true;
        for file in &job.input.attachments {
            let uri = format!(
                "file://{}",
                utf8_percent_encode(&file.path.to_string_lossy(), IN_PATH)
            );
            blocks.push(match file.is_image && takes_images {
                true => json!({"type": "image", "mimeType": file.mime_type, "data": inserts.base64_of(file), "uri": uri}),
                false => json!({"type": "resource_link", "uri": uri, "name": file.name, "mimeType": file.mime_type, "size": file.size}),
            });
        }
        blocks.extend(job.input.reminder().as_deref().map(text));
        (blocks, inserts)
    }
}

/// Why the agent stopped before the end of its answer, if it did.
fn cut_short(answer: &Value) -> Option<String> {
    let reason = answer["stopReason"]
        .as_str()
        .filter(|&reason| reason != "end_turn")?;
    Some(format!("the agent stopped early: {}", one_line(reason, 64)))
}

/// The conversation so far, for an agent that was restarted and cannot load its sessions.
fn transcript(messages: &[Message]) -> String {
    let mut text = "<system-reminder>\nThe conversation so far:\n".to_owned();
    for message in messages {
        let _ = writeln!(text, "\n{}", message.as_text());
    }
    text + "</system-reminder>"
}
