//! JSON-RPC with one ACP agent's process, which all turns share.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::net::unix::pipe::Sender;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::agent::protocol::outgoing::{Inserts, Line};
use crate::agent::protocol::output::AgentOutput;
use crate::agent::session::Failure;

const QUEUE: usize = 64;
const METHOD_NOT_FOUND: i32 = -32601;

/// Dropping it kills the process.
pub(super) struct Connection {
    routes: Arc<Mutex<Routes>>,
    lines: mpsc::Sender<Line>,
    death: watch::Receiver<Option<Failure>>,
    kill: CancellationToken,
    _kill_on_drop: DropGuard,
}

#[derive(Default)]
struct Routes {
    last_id: u64,
    replies: HashMap<u64, oneshot::Sender<Map<String, Value>>>,
    sessions: HashMap<String, mpsc::Sender<FromAgent>>,
}

/// What an agent sends about a session.
pub(super) enum FromAgent {
    Update(Value),
    Permission { id: Value, request: Value },
}

impl Connection {
    pub(super) fn new(mut output: AgentOutput, mut stdin: Sender) -> Self {
        let (lines, mut queued) = mpsc::channel::<Line>(QUEUE);
        let (died, death) = watch::channel(None);
        let (routes, kill) = (Arc::<Mutex<Routes>>::default(), CancellationToken::new());
        let connection = Self {
            routes: routes.clone(),
            lines: lines.clone(),
            death,
            kill: kill.clone(),
            _kill_on_drop: kill.clone().drop_guard(),
        };
        tokio::spawn(async move {
            let write = async {
                while let Some(line) = queued.recv().await {
                    match line.deliver(&mut stdin).await {
                        Ok(true) => {}
                        Ok(false) => break,
                        Err(failure) => return failure,
                    }
                }
                std::future::pending().await
            };
            let failure = tokio::select! {
                failure = read(&mut output, &routes, &lines) => failure,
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

    /// The `result` of a request.
    pub(super) async fn call(
        &self,
        method: &str,
        params: Value,
        inserts: Inserts,
    ) -> Result<Value, Failure> {
        let (reply, replied) = oneshot::channel();
        let id = {
            let mut routes = self.routes.lock();
            routes.replies.retain(|_, waiting| !waiting.is_closed());
            routes.last_id += 1;
            let id = routes.last_id;
            routes.replies.insert(id, reply);
            id
        };
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        let exchange = async {
            self.send(inserts.into_line(&request)).await;
            replied.await
        };
        let mut death = self.death.clone();
        let mut reply = tokio::select! {
            biased;
            Ok(reply) = exchange => reply,
            failure = async { death.wait_for(Option::is_some).await.ok().and_then(|death| death.clone()) } => {
                return Err(failure.unwrap_or(Failure::Interrupted));
            }
        };
        match reply.remove("error").filter(|error| !error.is_null()) {
            Some(error) => {
                let detail = error
                    .get("data")
                    .map(|data| format!(" ({data})"))
                    .unwrap_or_default();
                let message = error["message"].as_str().unwrap_or("no message");
                Err(Failure::Agent(format!(
                    "the agent refused {method}: {message}{detail}"
                )))
            }
            None => Ok(reply.remove("result").unwrap_or_default()),
        }
    }

    /// If the agent has died, the next call says so.
    pub(super) async fn send(&self, line: impl Into<Line>) {
        let _ = self.lines.send(line.into()).await;
    }

    /// What the agent says of a session from now on.
    pub(super) fn listen(&self, session: &str) -> mpsc::Receiver<FromAgent> {
        let (sender, receiver) = mpsc::channel(QUEUE);
        let sessions = &mut self.routes.lock().sessions;
        sessions.retain(|_, listener| !listener.is_closed());
        sessions.insert(session.to_owned(), sender);
        receiver
    }
}

pub(super) fn reply(id: &Value, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": result})
}

/// The reply to a request for permission that will not be decided.
pub(super) fn cancellation(id: &Value) -> Value {
    reply(id, json!({"outcome": {"outcome": "cancelled"}}))
}

/// Hands each of the agent's messages to whoever waits for it, until the agent fails.
async fn read(
    output: &mut AgentOutput,
    routes: &Mutex<Routes>,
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
            if let Some(waiting) = id.as_u64().and_then(|id| routes.lock().replies.remove(&id)) {
                let _ = waiting.send(message);
            }
            continue;
        };
        let mut params = message.remove("params").unwrap_or_default();
        let listener = params["sessionId"]
            .as_str()
            .and_then(|session| routes.lock().sessions.get(session).cloned());
        let (news, unheard) = match &*method {
            "session/update" => (
                params
                    .get_mut("update")
                    .map(Value::take)
                    .map(FromAgent::Update),
                None,
            ),
            "session/request_permission" => {
                let cancelled = cancellation(&id);
                (
                    Some(FromAgent::Permission {
                        id,
                        request: params,
                    }),
                    Some(cancelled),
                )
            }
            _ if id.is_null() => continue,
            _ => (
                None,
                Some(
                    json!({"jsonrpc": "2.0", "id": id, "error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}}),
                ),
            ),
        };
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
