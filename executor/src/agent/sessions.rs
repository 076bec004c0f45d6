//! What callers can ask of sessions, which they name by any text.

use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream};
use tokio::task::spawn_blocking;
use towline_shared::api::agent::{self as api, Cancelled, QuestionAnswer, SessionId};
use towline_shared::{ApiError, Reason};

use super::Agent;
use super::session::Store;
use super::turn::{Turn, event_number};

impl Agent {
    /// Each session's latest turn, newest first. They are read one at a time, since each of a
    /// thousand can hold megabytes.
    pub(crate) async fn sessions(
        self: Arc<Self>,
    ) -> Result<impl Stream<Item = api::Turn>, ApiError> {
        let store = self.store.clone();
        let mut files = spawn_blocking(move || store.files()).await?;
        files.truncate(self.store.capacity());
        Ok(stream::iter(files).filter_map(move |file| {
            let agent = self.clone();
            async move {
                let (id, mut record) =
                    spawn_blocking(move || Store::summary(&file)).await.ok()??;
                // The turn may have ended since its file was read.
                if record.last_event.is_none() {
                    record = agent.load(&id).await.ok()??.latest;
                }
                Some(record.into_summary(&id))
            }
        }))
    }

    pub(crate) async fn session(&self, id: &str) -> Result<api::Turn, ApiError> {
        let id = parse_id(id)?;
        let session = self.load(&id).await?.ok_or_else(|| not_found(&id))?;
        Ok(session.latest.into_summary(&id))
    }

    /// The latest turn of a session that must exist.
    pub(crate) async fn turn_of(&self, id: &str) -> Result<Arc<Turn>, ApiError> {
        let id = parse_id(id)?;
        self.latest_turn(&id).await?.ok_or_else(|| not_found(&id))
    }

    /// Returns once the turn is over, so that the next input finds the session free.
    pub(crate) async fn cancel(&self, id: &str) -> Result<Cancelled, ApiError> {
        let turn = self.turn_of(id).await?;
        turn.cancel.cancel();
        turn.ended().await;
        let session = self.load(&turn.session_id).await?;
        Ok(Cancelled {
            session_id: turn.session_id.to_string(),
            status: session.map(|session| session.latest.status),
        })
    }

    pub(crate) async fn answer(&self, id: &str, reply: QuestionAnswer) -> Result<(), ApiError> {
        let turn = self.turn_of(id).await?;
        turn.answer(event_number(&reply.request_id), reply.answer)
    }
}

fn parse_id(text: &str) -> Result<SessionId, ApiError> {
    let id = text.to_owned().try_into();
    id.map_err(|_| not_found(text.escape_debug()))
}

fn not_found(id: impl std::fmt::Display) -> ApiError {
    ApiError::new(Reason::SessionNotFound, format!("session not found: {id}"))
}
