//! What is said on the agent's WebSocket, in ConnectOnion's dialect. It watches one turn at a time.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use towline_shared::api::agent::{OutputOptions, SessionId};
use towline_shared::{ApiError, Reason, body};

use crate::agent::{Agent, Event, Held, Turn, Watcher, event_number, no_question, signature};

/// What any message may say, beside the fields of an input.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
struct Request {
    r#type: String,
    session_id: Option<SessionId>,
    session: Option<Named>,
    last_msg_id: Value,
    request_id: Value,
    answer: Value,
    payload: Option<Box<Request>>,
}

#[derive(Deserialize)]
struct Named {
    session_id: Option<SessionId>,
}

pub(super) struct Conversation {
    agent: Arc<Agent>,
    options: OutputOptions,
    session_id: Option<SessionId>,
    watcher: Option<Watcher>,
}

impl Conversation {
    pub(super) fn new(agent: Arc<Agent>, options: OutputOptions) -> Self {
        Self {
            agent,
            options,
            session_id: None,
            watcher: None,
        }
    }

    pub(super) async fn next_event(&mut self) -> Option<Event> {
        self.watcher.as_mut()?.next().await
    }

    pub(super) async fn receive(&mut self, message: Held) -> Result<Option<Value>, ApiError> {
        let parse = move || Request::parse(&message).map(|request| (request, message));
        let (request, message) = spawn_blocking(parse).await??;
        match &*request.r#type {
            "CONNECT" => return self.connect(request).await.map(Some),
            "INPUT" => self.input(message).await?,
            "ASK_USER_RESPONSE" => self
                .turn()
                .ok_or_else(no_question)?
                .answer(event_number(&request.request_id), request.answer)?,
            "INTERRUPT" => self
                .turn()
                .into_iter()
                .for_each(|turn| turn.cancel.cancel()),
            "PONG" => {}
            other => {
                let other: String = other.chars().take(64).collect();
                let message = format!(
                    "unknown message type {other:?}: expected CONNECT, INPUT, ASK_USER_RESPONSE, INTERRUPT or PONG"
                );
                return Err(ApiError::new(Reason::UnknownMessage, message));
            }
        }
        Ok(None)
    }

    async fn connect(&mut self, request: Request) -> Result<Value, ApiError> {
        let (id, turn) = match request.session_id.or(self.session_id.clone()) {
            Some(id) => (id.clone(), self.agent.latest_turn(&id).await?),
            None => (SessionId::random(), None),
        };
        let status = match &turn {
            None => "new",
            Some(turn) if turn.is_running() => "running",
            Some(_) => "connected",
        };
        // A client that connects for its next turn would take the last one's result for the answer.
        let seen = event_number(&request.last_msg_id);
        let missed = turn.filter(|turn| seen.is_some() || !turn.end_was_sent());
        self.watcher = missed.map(|turn| turn.watch(seen, self.options));
        let connected = json!({"type": "CONNECTED", "session_id": id, "status": status});
        self.session_id = Some(id);
        Ok(connected)
    }

    async fn input(&mut self, message: Held) -> Result<(), ApiError> {
        self.agent.check_configured()?;
        let mut draft = self.agent.intake.read_json(message).await?;
        draft.session_id = draft.session_id.take().or(self.session_id.clone());
        if self.watcher.as_ref().is_some_and(|watcher| {
            watcher.turn().is_running()
                && Some(&watcher.turn().session_id) != draft.session_id.as_ref()
        }) {
            let message = "this socket is watching a turn of another session; wait for it, or open another socket";
            return Err(ApiError::new(Reason::SessionBusy, message));
        }
        let turn = self.agent.start(draft, None, true).await?;
        self.session_id = Some(turn.session_id.clone());
        self.watcher = Some(turn.watch(None, self.options));
        Ok(())
    }

    fn turn(&self) -> Option<Arc<Turn>> {
        self.agent.recent_turn(self.session_id.as_ref()?)
    }
}

impl Request {
    /// With what stands in `payload` in place of the top level's. Blocks for a large message.
    fn parse(message: &Held) -> Result<Self, ApiError> {
        let mut top: Self = body::parse_json(message.bytes())?;
        let mut payload = top.payload.take().unwrap_or_default();
        let kind = top.r#type.to_ascii_uppercase();
        // An input's signature is checked with the rest of it.
        if matches!(&*kind, "CONNECT" | "ASK_USER_RESPONSE" | "INTERRUPT") {
            signature::check(message.bytes())?;
        }
        let either = |inner: Value, outer| if inner.is_null() { outer } else { inner };
        Ok(Self {
            r#type: kind,
            session_id: payload.take_session_id().or(top.take_session_id()),
            last_msg_id: either(payload.last_msg_id, top.last_msg_id),
            request_id: either(payload.request_id, top.request_id),
            answer: either(payload.answer, top.answer),
            ..Self::default()
        })
    }

    fn take_session_id(&mut self) -> Option<SessionId> {
        self.session_id
            .take()
            .or(self.session.take().and_then(|session| session.session_id))
    }
}
