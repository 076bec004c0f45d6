//! JSON-RPC with one ACP agent's process, which all turns share.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol_schema::v1::{self as acp, CLIENT_METHOD_NAMES as METHODS};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, from_value, json};
use tokio::net::unix::pipe::Sender;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::call_error::CallError;
use super::permission;
use crate::agent::protocol::outgoing::{Inserts, Line};
use crate::agent::protocol::output::AgentOutput;
use crate::agent::session::Failure;

const QUEUE: usize = 64;

/// How long an agent gets to save its sessions and exit, once its input has ended.
const EXIT_GRACE: Duration = Duration::from_secs(3);

/// Dropping it kills the process.
pub(super) struct Connection {
    recipients: Arc<Mutex<Recipients>>,
    lines: mpsc::Sender<Line>,
    death: watch::Receiver<Option<Failure>>,
    end_input: CancellationToken,
    kill: CancellationToken,
    _kill_on_drop: DropGuard,
}

/// Who waits for each of the agent's replies, and for the news of each session.
#[derive(Default)]
struct Recipients {
    last_id: u64,
    replies: HashMap<u64, oneshot::Sender<Map<String, Value>>>,
    sessions: HashMap<String, mpsc::Sender<FromAgent>>,
}

/// What an agent sends about a session.
pub(super) enum FromAgent {
    Update(Box<acp::SessionUpdate>),
    Permission {
        id: Value,
        request: Box<permission::Request>,
    },
}

impl Connection {
    pub(super) fn new(mut output: AgentOutput, mut stdin: Sender) -> Self {
        let (lines, mut queued) = mpsc::channel::<Line>(QUEUE);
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
        tokio::spawn(async move {
            let write = async {
                while let Some(Some(line)) = end_input.run_until_cancelled(queued.recv()).await {
                    match line.deliver(&mut stdin).await {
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
        self.call_with(method, params, Inserts::default()).await
    }

    pub(super) async fn call_with<Reply: DeserializeOwned>(
        &self,
        method: &'static str,
        params: &impl Serialize,
        inserts: Inserts,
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
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        let exchange = async {
            self.send(inserts.into_line(&request)).await;
            replied.await
        };
        let mut reply = tokio::select! {
            biased;
            Ok(reply) = exchange => reply,
            failure = self.died() => return Err(CallError::Failed(failure)),
        };
        if let Some(error) = reply.remove("error").filter(|error| !error.is_null()) {
            let error = from_value(error.clone())
                .unwrap_or_else(|_| acp::Error::internal_error().data(error));
            return Err(CallError::Refused(method, Box::new(error)));
        }
        from_value(reply.remove("result").unwrap_or_default()).map_err(|error| {
            let message = format!("the agent's answer to {method} is not valid: {error}");
            CallError::Failed(Failure::Agent(message))
        })
    }

    pub(super) async fn notify(&self, method: &str, params: &impl Serialize) {
        let notification = json!({"jsonrpc": "2.0", "method": method, "params": params});
        self.send(notification).await;
    }

    /// Replies to the request for permission `id`.
    pub(super) async fn decide(&self, id: &Value, outcome: acp::RequestPermissionOutcome) {
        self.send(decision(id, outcome)).await;
    }

    /// What the agent says of a session from now on.
    pub(super) fn listen(&self, session: &acp::SessionId) -> mpsc::Receiver<FromAgent> {
        let (sender, receiver) = mpsc::channel(QUEUE);
        let sessions = &mut self.recipients.lock().sessions;
        sessions.retain(|_, listener| !listener.is_closed());
        sessions.insert(session.to_string(), sender);
        receiver
    }

    /// If the agent has died, the next call says so.
    async fn send(&self, line: impl Into<Line>) {
        let _ = self.lines.send(line.into()).await;
    }

    async fn died(&self) -> Failure {
        let mut death = self.death.clone();
        let failure = death.wait_for(Option::is_some).await.ok();
        let failure = failure.and_then(|failure| failure.clone());
        failure.unwrap_or(Failure::Interrupted)
    }
}

fn decision(id: &Value, outcome: acp::RequestPermissionOutcome) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": acp::RequestPermissionResponse::new(outcome)})
}

fn refusal(id: &Value, error: acp::Error) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": error})
}

/// What a message from the agent tells its session, and the reply if no turn is there to hear it.
fn interpret(method: &str, id: Value, mut params: Value) -> (Option<FromAgent>, Option<Value>) {
    if method == METHODS.session_update {
        let mut update = params.get_mut("update").map(Value::take);
        // The schema requires a title, without which a call would be passed over.
        if let Some(Value::Object(call)) = &mut update
            && call
                .get("sessionUpdate")
                .is_some_and(|kind| kind == "tool_call")
        {
            call.entry("title").or_insert("".into());
        }
        let update = update.and_then(|update| from_value(update).ok());
        (update.map(FromAgent::Update), None)
    } else if id.is_null() {
        (None, None)
    } else if method == METHODS.session_request_permission {
        let cancelled = decision(&id, acp::RequestPermissionOutcome::Cancelled);
        match from_value(params) {
            Ok(request) => (Some(FromAgent::Permission { id, request }), Some(cancelled)),
            Err(error) => (None, Some(refusal(&id, error.into()))),
        }
    } else {
        (None, Some(refusal(&id, acp::Error::method_not_found())))
    }
}

/// Hands each of the agent's messages to whoever waits for it, until the agent fails.
async fn read(
    output: &mut AgentOutput,
    recipients: &Mutex<Recipients>,
    lines: &mpsc::Sender<Line>,
) -> Failure {
    loop {
        let mut message = match output.object().await {
            Ok(Some(message)) => message,
            Ok(None) => return output.failure("exited"),
            Err(failure) => return failure,
        };
        let id = message.remove("id").unwrap_or_default();
        let Some(Value::String(method)) = message.remove("method") else {
            if id.is_null() && !message.contains_key("error") {
                return output.failure("printed a line that is not JSON-RPC");
            }
            if let Some(waiting) = id
                .as_u64()
                .and_then(|id| recipients.lock().replies.remove(&id))
            {
                let _ = waiting.send(message);
            }
            continue;
        };
        let params = message.remove("params").unwrap_or_default();
        let listener = params["sessionId"]
            .as_str()
            .and_then(|session| recipients.lock().sessions.get(session).cloned());
        let (news, unheard) = interpret(&method, id, params);
        let was_heard = match (listener, news) {
            (Some(listener), Some(news)) => listener.send(news).await.is_ok(),
            _ => false,
        };
        if let Some(answer) = unheard.filter(|_| !was_heard)
            && lines.try_send(answer.into()).is_err()
        {
            return output.failure("sends requests but does not read the replies");
        }
    }
}
