//! Sessions: a conversation's history and its latest turn, kept on disk.

mod store;

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};
use towline_shared::limits::MB;
use towline_shared::{ApiError, Fingerprint, Reason};

pub(super) use store::Store;

use super::input::Attachment;

/// The oldest messages go when a history passes this, though never those of the latest turn.
const MAX_HISTORY: usize = 16 * MB as usize;

/// The earlier turns of one session that an `Idempotency-Key` can still find.
const MAX_KEYED_TURNS: usize = 16;

/// No turn has this many events, so numbers never repeat after one whose count was lost.
const EVENT_GAP: u64 = 1_000_000_000;

/// Whatever text a caller names a session by, within reason.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct SessionId(String);

/// One message of a history. Keys beyond `role` and `content` are kept as they were given. It is held
/// as one line of JSON, since parsed it takes twenty times the memory.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "Map<String, Value>")]
pub(super) struct Message(Box<RawValue>);

#[derive(Debug)]
pub(super) struct Session {
    pub(super) id: SessionId,
    pub(super) latest: Record,
    pub(super) past: Past,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Past {
    pub(super) messages: Vec<Message>,
    /// Turns before the latest that had an `Idempotency-Key`, oldest first.
    keyed_turns: Vec<Record>,
    /// What an ACP agent calls this session.
    pub(super) agent_session: Option<String>,
}

/// One turn.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) status: Status,
    pub(super) prompt: String,
    pub(super) files: Vec<Attachment>,
    /// In seconds since 1970.
    pub(super) created: f64,
    pub(super) key: Option<Fingerprint>,
    pub(super) first_event: u64,
    pub(super) last_event: Option<u64>,
    pub(super) duration_ms: Option<u64>,
    pub(super) result: Option<String>,
    pub(super) failure: Option<Failure>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) warning: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Running,
    Done,
    Failed,
    Cancelled,
    Interrupted,
}

/// Why a turn has no result.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind", content = "message", rename_all = "snake_case")]
pub(super) enum Failure {
    Agent(String),
    Timeout(String),
    Cancelled,
    Interrupted,
}

impl Session {
    /// The session with `turn` as its latest. `history` takes the place of the stored one unless
    /// that is longer, as it is when a caller has missed a turn.
    pub(super) fn begin(
        id: SessionId,
        stored: Option<Self>,
        mut turn: Record,
        history: Vec<Message>,
    ) -> Self {
        let mut past = Past::default();
        if let Some(Self {
            latest,
            past: stored,
            ..
        }) = stored
        {
            past = stored;
            turn.first_event = latest.final_event() + 1;
            past.keyed_turns
                .extend(latest.key.is_some().then_some(latest));
            past.keyed_turns
                .drain(..past.keyed_turns.len().saturating_sub(MAX_KEYED_TURNS));
        }
        if history.len() >= past.messages.len() {
            past.messages = history;
            past.forget_oldest_messages();
        }
        Self {
            id,
            latest: turn,
            past,
        }
    }

    pub(super) fn remember(&mut self, exchange: [Message; 2]) {
        self.past.messages.extend(exchange);
        self.past.forget_oldest_messages();
    }

    pub(super) fn turn_with_key(&self, key: &Fingerprint) -> Option<&Record> {
        self.keyed().find(|turn| turn.key.as_ref() == Some(key))
    }

    fn keyed(&self) -> impl Iterator<Item = &Record> {
        self.past.keyed_turns.iter().chain([&self.latest])
    }
}

impl Record {
    pub(super) fn running(
        prompt: String,
        files: Vec<Attachment>,
        key: Option<Fingerprint>,
    ) -> Self {
        Self {
            status: Status::Running,
            prompt,
            files,
            created: jiff::Timestamp::now().as_millisecond() as f64 / 1000.0,
            key,
            first_event: 1,
            last_event: None,
            duration_ms: None,
            result: None,
            failure: None,
            warning: None,
        }
    }

    pub(super) fn end(&mut self, outcome: Result<String, Failure>) {
        self.status = match &outcome {
            Ok(_) => Status::Done,
            Err(Failure::Agent(_) | Failure::Timeout(_)) => Status::Failed,
            Err(Failure::Cancelled) => Status::Cancelled,
            Err(Failure::Interrupted) => Status::Interrupted,
        };
        match outcome {
            Ok(result) => self.result = Some(result),
            Err(failure) => self.failure = Some(failure),
        }
    }

    /// For a stored turn that this executor is not running.
    pub(super) fn note_abandoned(&mut self) {
        if self.status == Status::Running {
            self.end(Err(Failure::Interrupted));
        }
    }

    pub(super) fn final_event(&self) -> u64 {
        self.last_event.unwrap_or(self.first_event + EVENT_GAP)
    }

    /// As the session routes show it.
    pub(super) fn show(&self, id: &SessionId) -> Value {
        json!({
            "session_id": id,
            "status": self.status,
            "prompt": self.prompt,
            "result": self.result,
            "error": self.failure.clone().map(|failure| ApiError::from(failure).to_string()),
            "warning": self.warning,
            "files": self.files,
            "created": self.created,
            "duration_ms": self.duration_ms,
        })
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Agent(message) => Self::new(Reason::AgentFailed, message),
            Failure::Timeout(message) => Self::new(Reason::TurnTimeout, message),
            Failure::Cancelled => Self::new(Reason::TurnCancelled, "the turn was cancelled"),
            Failure::Interrupted => Self::new(
                Reason::TurnInterrupted,
                "the turn was cut short by a restart of the executor",
            ),
        }
    }
}

impl Past {
    fn forget_oldest_messages(&mut self) {
        let mut size = 0;
        let fits = |message: &&Message| {
            size += message.0.get().len();
            size <= MAX_HISTORY
        };
        let kept = self.messages.iter().rev().take_while(fits).count().max(2);
        self.messages
            .drain(..self.messages.len().saturating_sub(kept));
    }
}

impl Message {
    pub(super) fn new(role: &str, content: Value) -> Self {
        Map::from_iter([
            ("role".to_owned(), role.into()),
            ("content".to_owned(), content),
        ])
        .into()
    }

    /// Its role, and then its text or the texts of its parts.
    pub(super) fn as_text(&self) -> String {
        let message: Value = self.0.get().parse().unwrap_or_default();
        let texts: Vec<_> = match &message["content"] {
            Value::Array(parts) => parts
                .iter()
                .filter_map(|part| part["text"].as_str())
                .collect(),
            content => content.as_str().into_iter().collect(),
        };
        format!(
            "{}: {}",
            message["role"].as_str().unwrap_or("user"),
            texts.join("\n")
        )
    }
}

impl From<Map<String, Value>> for Message {
    fn from(members: Map<String, Value>) -> Self {
        Self(to_raw_value(&members).expect("a JSON object can be written"))
    }
}

impl SessionId {
    pub(super) fn random() -> Self {
        Self(uuid::Uuid::new_v4().to_string())
    }
}

impl TryFrom<String> for SessionId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_usable = (1..=256).contains(&text.len()) && !text.contains(char::is_control);
        is_usable
            .then_some(Self(text))
            .ok_or("expected 1 to 256 bytes of text, without control characters")
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
