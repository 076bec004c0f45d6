//! What a turn that ended well gives its callers: the contract's `TurnOutput`.

use serde_json::json;
use towline_shared::api::agent::{OutputOptions, SessionId};

use super::changes::Changes;
use super::session::Record;
use super::text::{Json, Object};

const NOT_NOTED: &str =
    "the changes are not known, since the input that began the turn did not ask for them";

pub(crate) struct Output {
    /// All but `warning` and `session`.
    members: Object,
    warnings: Vec<String>,
    has_changes: bool,
    session: Object,
    history: Json,
}

impl Output {
    pub(super) fn new(
        id: &SessionId,
        record: &Record,
        history: Json,
        warning: Option<String>,
    ) -> Self {
        let session = Object::of(json!({"session_id": id}));
        let changes = record.changes.as_ref().map(Changes::members);
        let members = session
            .clone()
            .with("result", record.result.clone().unwrap_or_default())
            .with("duration_ms", Json::of(record.duration_ms.unwrap_or(0)))
            .with("files", Json::of(&record.files))
            .and(changes.unwrap_or_default());
        Self {
            members,
            warnings: record.warning.iter().cloned().chain(warning).collect(),
            has_changes: record.changes.is_some(),
            session,
            history,
        }
    }

    pub(crate) fn members(&self, options: OutputOptions) -> Object {
        let session = match options.omit_history {
            true => self.session.clone(),
            false => self.session.clone().with("messages", self.history.clone()),
        };
        let (mut members, mut warnings) = (self.members.clone(), self.warnings.clone());
        if options.changes && !self.has_changes {
            warnings.push(NOT_NOTED.to_owned());
        }
        if !warnings.is_empty() {
            members = members.with("warning", Json::of(warnings.join("; ")));
        }
        members.with("session", session)
    }

    /// As the event with the number `id`.
    pub(super) fn event(&self, id: u64, options: OutputOptions) -> Json {
        let event = Object::of(json!({"type": "OUTPUT", "id": id.to_string()}));
        event.and(self.members(options)).into()
    }
}
