//! What is said on the agent's WebSocket, in ConnectOnion's dialect. It watches one turn at a time.

use std::io;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use towline_shared::api::agent::{AnyValue, OutputOptions, SessionId};
use towline_shared::{ApiError, Reason};

use crate::agent::text::{Document, Json, MaybeNode, Node, Rope};
use crate::agent::{
    Agent, Event, Turn, Watcher, cannot_hold, event_number, no_question, parse, signature,
};

/// What any message may say, beside the fields of an input, as it is checked.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
struct Fields {
    r#type: String,
    session_id: Option<SessionId>,
    session: Option<Named>,
    #[serde(rename = "answer")]
    _answer: Option<AnyValue>,
    payload: Option<Box<Fields>>,
}

/// With what stands in `payload` in place of the top level's.
struct Request {
    kind: String,
    session_id: Option<SessionId>,
    last_seen: Option<u64>,
    question: Option<u64>,
    answer: Json,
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

    pub(super) async fn receive(&mut self, message: Rope) -> Result<Option<Value>, ApiError> {
        let request = parse(message.clone(), Request::parse).await?;
        match &*request.kind {
            "CONNECT" => return self.connect(request).await.map(Some),
            "INPUT" => self.input(message).await?,
            "ASK_USER_RESPONSE" => self
                .turn()
                .ok_or_else(no_question)?
                .answer(request.question, request.answer)?,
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
        let seen = request.last_seen;
        let missed = turn.filter(|turn| seen.is_some() || !turn.end_was_sent());
        self.watcher = missed.map(|turn| turn.watch(seen, self.options));
        let connected = json!({"type": "CONNECTED", "session_id": id, "status": status});
        self.session_id = Some(id);
        Ok(connected)
    }

    async fn input(&mut self, message: Rope) -> Result<(), ApiError> {
        self.agent.check_configured()?;
        let mut draft = self.agent.intake.read_json(message).await?;
        draft.wants_changes |= self.options.changes;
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
    /// Blocks.
    fn parse(message: Document) -> Result<Self, ApiError> {
        let mut top: Fields = message.parse()?;
        let mut payload = top.payload.take().unwrap_or_default();
        let kind = top.r#type.to_ascii_uppercase();
        // An input's signature is checked with the rest of it.
        if matches!(&*kind, "CONNECT" | "ASK_USER_RESPONSE" | "INTERRUPT") {
            signature::check(&message)?;
        }
        let session_id = payload.take_session_id().or(top.take_session_id());
        let read = || {
            let [payload] = message.root().fields(["payload"])?;
            let keys = ["last_msg_id", "request_id", "answer"];
            let (mut inner, mut outer) = (payload.fields(keys)?, message.root().fields(keys)?);
            let [seen, question, answer] =
                [0, 1, 2].map(|at| inner[at].take().or(outer[at].take()));
            io::Result::Ok(Self {
                kind,
                session_id,
                last_seen: event_number(&seen)?,
                question: event_number(&question)?,
                answer: answer.as_ref().map(Node::json).transpose()?.into(),
            })
        };
        read().map_err(cannot_hold)
    }
}

impl Fields {
    fn take_session_id(&mut self) -> Option<SessionId> {
        self.session_id
            .take()
            .or(self.session.take().and_then(|session| session.session_id))
    }
}
