//! What callers can ask of sessions, which they name by any text.

use std::sync::Arc;

use futures_util::Stream;
use futures_util::stream::try_unfold;
use serde_json::json;
use towline_shared::api::agent::{Cancelled, SessionId, SessionRange};
use towline_shared::{ApiError, Reason};

use super::Agent;
use super::session::{Cursor, Page, Store};
use super::text::Object;
use super::turn::Turn;

const MAX_PAGE: usize = 1000;

/// The contract's `Sessions`.
pub(crate) struct Listing<Turns> {
    pub(crate) turns: Turns,
    pub(crate) next: Option<String>,
}

impl Agent {
    /// Each session's latest turn, newest first. They are read one at a time, as they are sent.
    pub(crate) async fn sessions(
        self: Arc<Self>,
        range: SessionRange,
    ) -> Result<Listing<impl Stream<Item = Result<Object, ApiError>>>, ApiError> {
        let after = range.after.as_deref().map(cursor).transpose()?;
        let limit = range.limit.map_or(usize::MAX, |it| it.get().min(MAX_PAGE));
        let page = self.in_store(move |store| store.page(after, limit)).await?;
        Ok(Listing {
            next: page.next.map(|cursor| cursor.to_string()),
            turns: try_unfold(page, move |page| self.clone().next_in(page)),
        })
    }

    /// The contract's `Turn`.
    pub(crate) async fn session(&self, id: &str) -> Result<Object, ApiError> {
        let id = parse_id(id)?;
        let record = self.latest_record(&id).await?;
        Ok(record.ok_or_else(|| not_found(&id))?.into_summary(&id))
    }

    /// The contract's `History`. It lacks a turn that is running.
    pub(crate) async fn messages(&self, id: &str) -> Result<Object, ApiError> {
        let id = parse_id(id)?;
        let wanted = id.clone();
        let history = self.in_store(move |store| store.history(&wanted)).await?;
        let history = history.ok_or_else(|| not_found(&id))?;
        Ok(Object::of(json!({"session_id": id})).with("messages", history))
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
        let record = self.latest_record(&turn.session_id).await?;
        Ok(Cancelled {
            session_id: turn.session_id.to_string(),
            status: record.map(|record| record.status),
        })
    }

    async fn next_in(self: Arc<Self>, mut page: Page) -> Result<Option<(Object, Page)>, ApiError> {
        let read = move |store: &Store| Ok(store.next_in(&mut page)?.map(|found| (found, page)));
        let Some(((id, mut record), page)) = self.in_store(read).await? else {
            return Ok(None);
        };
        // The turn may have ended since its file was read, or may have been interrupted.
        if record.last_event.is_none() {
            record = self.latest_record(&id).await?.unwrap_or(record);
        }
        Ok(Some((record.into_summary(&id), page)))
    }
}

fn cursor(text: &str) -> Result<Cursor, ApiError> {
    text.parse()
        .map_err(|cause| ApiError::invalid_parameter(format!("invalid after: {text:?}: {cause}")))
}

fn parse_id(text: &str) -> Result<SessionId, ApiError> {
    let id = text.to_owned().try_into();
    id.map_err(|_| not_found(text.escape_debug()))
}

fn not_found(id: impl std::fmt::Display) -> ApiError {
    ApiError::new(Reason::SessionNotFound, format!("session not found: {id}"))
}
