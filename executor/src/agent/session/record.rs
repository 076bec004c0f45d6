//! What is kept of one turn.

use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_shared::api::agent::{Attachment, SessionId, TurnStatus};
use towline_shared::{ApiError, Fingerprint, Reason};

use crate::agent::changes::Changes;
use crate::agent::text::{Object, Text};

/// No turn has this many events, so numbers never repeat after one whose count was lost.
const EVENT_GAP: u64 = 1_000_000_000;

/// Its fields, and theirs, are part of the stored formats. The texts are stored beside the rest.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::agent) struct Record {
    pub(in crate::agent) status: TurnStatus,
    #[serde(skip)]
    pub(in crate::agent) prompt: Text,
    pub(in crate::agent) files: Vec<Attachment>,
    /// In seconds since 1970.
    pub(in crate::agent) created: f64,
    pub(in crate::agent) key: Option<Fingerprint>,
    pub(in crate::agent) first_event: u64,
    pub(in crate::agent) last_event: Option<u64>,
    pub(in crate::agent) duration_ms: Option<u64>,
    #[serde(skip)]
    pub(in crate::agent) result: Option<Text>,
    pub(in crate::agent) failure: Option<Failure>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(in crate::agent) warning: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(in crate::agent) changes: Option<Changes>,
}

/// Why a turn has no result.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind", content = "message", rename_all = "snake_case")]
pub(in crate::agent) enum Failure {
    Agent(String),
    Timeout(String),
    Cancelled,
    Interrupted,
}

impl Record {
    pub(in crate::agent) fn running(
        prompt: Text,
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
            changes: None,
        }
    }

    pub(in crate::agent) fn end(&mut self, outcome: Result<Text, Failure>) {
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

    pub(in crate::agent) fn warn(&mut self, warning: String) {
        let warnings = Vec::from_iter(self.warning.take().into_iter().chain([warning]));
        self.warning = Some(warnings.join("; "));
    }

    /// For a stored turn that this executor is not running.
    pub(in crate::agent) fn note_abandoned(&mut self) {
        if self.status == TurnStatus::Running {
            self.end(Err(Failure::Interrupted));
        }
    }

    pub(in crate::agent) fn final_event(&self) -> u64 {
        self.last_event.unwrap_or(self.first_event + EVENT_GAP)
    }

    /// As callers see it: the contract's `Turn`.
    pub(in crate::agent) fn into_summary(self, id: &SessionId) -> Object {
        let error = self.failure.map(|it| ApiError::from(it).to_string());
        Object::of(json!({"session_id": id, "status": self.status}))
            .with("prompt", self.prompt)
            .with("result", self.result)
            .and(Object::of(json!({
                "error": error,
                "warning": self.warning,
                "files": self.files,
                "created": self.created,
                "duration_ms": self.duration_ms,
            })))
            .and(self.changes.map(|it| it.members()).unwrap_or_default())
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
