//! Why a request to an ACP agent has no answer, and which refusals Towline can mend.

use std::fmt;

use agent_client_protocol_schema::v1::{self as acp, ErrorCode};
use serde_json::json;
use towline_shared::ApiError;

use crate::agent::protocol::shortened;
use crate::agent::session::Failure;

pub(super) enum CallError {
    Refused(&'static str, Box<acp::Error>),
    Failed(Failure),
}

impl CallError {
    pub(super) fn needs_login(&self) -> bool {
        matches!(self, Self::Refused(_, error) if error.code == ErrorCode::AuthRequired)
    }

    /// Claude and Codex have a code for this. Gemini, and their older versions, have only words.
    pub(super) fn is_lost_session(&self) -> bool {
        let Self::Refused(_, error) = self else {
            return false;
        };
        let words = format!("{} {}", error.message, json!(error.data)).to_lowercase();
        let is_gone = words.contains("not found") || words.contains("unknown session");
        error.code == ErrorCode::ResourceNotFound
            || (error.code != ErrorCode::MethodNotFound && words.contains("session") && is_gone)
    }

    /// Adds what the caller can do about a refusal.
    pub(super) fn advise(self, advice: &str) -> Self {
        match self {
            Self::Refused(..) => Self::Failed(Failure::Agent(format!("{self}; {advice}"))),
            failed => failed,
        }
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(method, error) => {
                write!(
                    f,
                    "the agent refused {method}: {}",
                    shortened(&error.message)
                )?;
                error
                    .data
                    .iter()
                    .try_for_each(|data| write!(f, " ({})", shortened(&data.to_string())))
            }
            Self::Failed(failure) => ApiError::from(failure.clone()).fmt(f),
        }
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Failed(failure) => failure,
            refusal => Self::Agent(refusal.to_string()),
        }
    }
}
