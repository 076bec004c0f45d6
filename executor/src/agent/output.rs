//! What a turn that ended well gives its callers: the contract's `TurnOutput`.

use serde_json::json;
use towline_shared::api::agent::{OutputOptions, SessionId};

use super::session::Record;
use super::text::{Json, Object};

pub(crate) struct Output {
    /// All but `session`.
    members: Object,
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
        let mut members = session
            .clone()
            .with("result", record.result.clone().unwrap_or_default())
            .with("duration_ms", Json::of(record.duration_ms.unwrap_or(0)))
            .with("files", Json::of(&record.files));
        let warnings: Vec<_> = record.warning.iter().cloned().chain(warning).collect();
        if !warnings.is_empty() {
            members = members.with("warning", Json::of(warnings.join("; ")));
        }
        Self {
            members,
            session,
            history,
        }
    }

    pub(crate) fn members(&self, options: OutputOptions) -> Object {
        let session = match options.omit_history {
            true => self.session.clone(),
            false => self.session.clone().with("messages", self.history.clone()),
        };
        self.members.clone().with("session", session)
    }

    /// As the event with the number `id`.
    pub(super) fn event(&self, id: u64, options: OutputOptions) -> Json {
        let event = Object::of(json!({"type": "OUTPUT", "id": id.to_string()}));
        event.and(self.members(options)).into()
    }
}
