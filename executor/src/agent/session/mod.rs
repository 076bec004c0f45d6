//! Sessions: a conversation's history and its latest turn, kept on disk.

mod store;

use serde::{Deserialize, Serialize};
use towline_shared::api::agent::{self as api, Attachment, Message, SessionId, TurnStatus};
use towline_shared::limits::MB;
use towline_shared::{ApiError, Fingerprint, Reason};

pub(super) use store::Store;

/// The oldest messages go when a history passes this, though never those of the latest turn.
const MAX_HISTORY: usize = 16 * MB as usize;

/// The earlier turns of one session that an `Idempotency-Key` can still find.
const MAX_KEYED_TURNS: usize = 16;

/// No turn has this many events, so numbers never repeat after one whose count was lost.
const EVENT_GAP: u64 = 1_000_000_000;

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

/// One turn. Its fields, and theirs, are part of the stored format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) status: TurnStatus,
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
            status: TurnStatus::Running,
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
            Ok(_) => TurnStatus::Done,
            Err(Failure::Agent(_) | Failure::Timeout(_)) => TurnStatus::Failed,
            Err(Failure::Cancelled) => TurnStatus::Cancelled,
            Err(Failure::Interrupted) => TurnStatus::Interrupted,
        };
        match outcome {
            Ok(result) => self.result = Some(result),
            Err(failure) => self.failure = Some(failure),
        }
    }

    /// For a stored turn that this executor is not running.
    pub(super) fn note_abandoned(&mut self) {
        if self.status == TurnStatus::Running {
            self.end(Err(Failure::Interrupted));
        }
    }

    pub(super) fn final_event(&self) -> u64 {
        self.last_event.unwrap_or(self.first_event + EVENT_GAP)
    }

    /// As callers see it.
    pub(super) fn into_summary(self, id: &SessionId) -> api::Turn {
        api::Turn {
            session_id: id.to_string(),
            status: self.status,
            prompt: self.prompt,
            result: self.result,
            error: self
                .failure
                .map(|failure| ApiError::from(failure).to_string()),
            warning: self.warning,
            files: self.files,
            created: self.created,
            duration_ms: self.duration_ms,
        }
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
            size += message.as_json().len();
            size <= MAX_HISTORY
        };
        let kept = self.messages.iter().rev().take_while(fits).count().max(2);
        self.messages
            .drain(..self.messages.len().saturating_sub(kept));
    }
}
