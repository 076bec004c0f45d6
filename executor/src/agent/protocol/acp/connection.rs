//! JSON-RPC with one ACP agent's process, which all turns share.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol_schema::v1::{self as acp};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json};
use tokio::net::unix::pipe::Sender;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::call_error::CallError;
use super::news::{self, FromAgent, Message, Reply as RawReply, decision};
use crate::agent::protocol::outgoing::send_line;
use crate::agent::protocol::output::AgentOutput;
use crate::agent::session::Failure;
use crate::agent::text::{Json, Object};
use crate::task;

/// Lines that wait for the agent to read them.
const QUEUE: usize = 64;

/// News that waits for its turn to hear it. Each can hold some tens of kilobytes.
const INBOX: usize = 8;

/// How long an agent gets to save its sessions and exit, once its input has ended.
const EXIT_GRACE: Duration = Duration::from_secs(3);

/// Dropping it kills the process.
pub(super) struct Connection {
    recipients: Arc<Mutex<Recipients>>,
    lines: mpsc::Sender<Json>,
    death: watch::Receiver<Option<Failure>>,
    end_input: CancellationToken,
    kill: CancellationToken,
    _kill_on_drop: DropGuard,
}

/// Who waits for each of the agent's replies, and for the news of each session.
#[derive(Default)]
struct Recipients {
    last_id: u64,
    replies: HashMap<u64, oneshot::Sender<RawReply>>,
    sessions: HashMap<String, mpsc::Sender<FromAgent>>,
}

impl Connection {
    pub(super) fn new(mut output: AgentOutput, mut stdin: Sender) -> Self {
        let (lines, mut queued) = mpsc::channel::<Json>(QUEUE);
        let (died, death) = watch::channel(None);
        let (recipients, kill) = (
            Arc::<Mutex<Recipients>>::default(),
            CancellationToken::new(),
        );
        let end_input = CancellationToken::new();
        let connection = Self {
            recipients: recipients.clone(),
            lines: lines.clone(),
            death,
            end_input: end_input.clone(),
            kill: kill.clone(),
            _kill_on_drop: kill.clone().drop_guard(),
        };
        task::spawn(async move {
            let write = async {
                while let Some(Some(line)) = end_input.run_until_cancelled(queued.recv()).await {
                    match send_line(line, &mut stdin).await {
                        Ok(true) => {}
                        Ok(false) => break,
                        Err(failure) => return failure,
                    }
                }
                drop(stdin);
                std::future::pending().await
            };
            let failure = tokio::select! {
                failure = read(&mut output, &recipients, &lines) => failure,
                failure = write => failure,
                () = kill.cancelled() => Failure::Agent("the agent was killed, since it hung in another turn".to_owned()),
            };
            drop(output);
            died.send_replace(Some(failure));
        });
        connection
    }

    pub(super) fn is_alive(&self) -> bool {
        self.death.borrow().is_none() && !self.kill.is_cancelled()
    }

    pub(super) fn kill(&self) {
        self.kill.cancel();
    }

    /// Ends the agent's input, which asks it to exit, and kills it if it does not.
    pub(super) async fn hang_up(&self) {
        self.end_input.cancel();
        let _ = timeout(EXIT_GRACE, self.died()).await;
        self.kill();
    }

    /// The `result` of a request.
    pub(super) async fn call<Reply: DeserializeOwned>(
        &self,
        method: &'static str,
        params: &impl Serialize,
    ) -> Result<Reply, CallError> {
        self.call_with(method, Json::of(params)).await
    }

    pub(super) async fn call_with<Reply: DeserializeOwned>(
        &self,
        method: &'static str,
        params: Json,
    ) -> Result<Reply, CallError> {
        let (reply, replied) = oneshot::channel();
        let id = {
            let mut recipients = self.recipients.lock();
            recipients.replies.retain(|_, waiting| !waiting.is_closed());
            recipients.last_id += 1;
            let id = recipients.last_id;
            recipients.replies.insert(id, reply);
            id
        };
        let request = Object::of(json!({"jsonrpc": "2.0", "id": id, "method": method}));
        let exchange = async {
            self.send(request.with("params", params).into()).await;
            replied.await
        };
        let reply = tokio::select! {
            biased;
            Ok(reply) = exchange => reply,
            failure = self.died() => return Err(CallError::Failed(failure)),
        };
        if let Some(error) = reply.error {
            let error = from_value(error.clone())
                .unwrap_or_else(|_| acp::Error::internal_error().data(error));
            return Err(CallError::Refused(method, Box::new(error)));
        }
        from_value(reply.result).map_err(|error| {
            let message = format!("the agent's answer to {method} is not valid: {error}");
            CallError::Failed(Failure::Agent(message))
        })
    }

    pub(super) async fn notify(&self, method: &str, params: &impl Serialize) {
        let notification = json!({"jsonrpc": "2.0", "method": method, "params": params});
        self.send(Json::of(notification)).await;
    }

    /// Replies to the request for permission `id`.
    pub(super) async fn decide(&self, id: &Value, outcome: acp::RequestPermissionOutcome) {
        self.send(decision(id, outcome)).await;
    }

    /// What the agent says of a session from now on.
    pub(super) fn listen(&self, session: &acp::SessionId) -> mpsc::Receiver<FromAgent> {
        let (sender, receiver) = mpsc::channel(INBOX);
        let sessions = &mut self.recipients.lock().sessions;
        sessions.retain(|_, listener| !listener.is_closed());
        sessions.insert(session.to_string(), sender);
        receiver
    }

    /// If the agent has died, the next call says so.
    async fn send(&self, line: Json) {
        let _ = self.lines.send(line).await;
    }

    async fn died(&self) -> Failure {
        let mut death = self.death.clone();
        let failure = death.wait_for(Option::is_some).await.ok();
        let failure = failure.and_then(|failure| failure.clone());
        failure.unwrap_or(Failure::Interrupted)
    }
}

/// Hands each of the agent's messages to whoever waits for it, until the agent fails.
async fn read(
    output: &mut AgentOutput,
    recipients: &Mutex<Recipients>,
    lines: &mpsc::Sender<Json>,
) -> Failure {
    loop {
        let (session, news, unheard) = match output.object(news::read).await {
            Ok(Some(Message::Call {
                session,
                news,
                unheard,
            })) => (session, news, unheard),
            Ok(Some(Message::Reply(id, reply))) => {
                if let Some(waiting) = id.and_then(|id| recipients.lock().replies.remove(&id)) {
                    let _ = waiting.send(reply);
                }
                continue;
            }
            Ok(Some(Message::NotRpc)) => {
                return output.failure("printed a line that is not JSON-RPC");
            }
            Ok(None) => return output.failure("exited"),
            Err(failure) => return failure,
        };
        let listener =
            session.and_then(|session| recipients.lock().sessions.get(&session).cloned());
        let was_heard = match (listener, news) {
            (Some(listener), Some(news)) => listener.send(*news).await.is_ok(),
            _ => false,
        };
        if let Some(answer) = unheard.filter(|_| !was_heard)
            && lines.try_send(answer).is_err()
        {
            return output.failure("sends requests but does not read the replies");
        }
    }
}
