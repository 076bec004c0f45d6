//! Starting, running and finding turns. A turn is a task of the executor's, whoever watches it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use towline_shared::api::agent::{Message, SessionId};
use towline_shared::units::show_duration;
use towline_shared::{ApiError, Fingerprint, Reason};

use super::Agent;
use super::input::{self, Draft, Input};
use super::protocol::Job;
use super::session::{Failure, Record, Session};
use super::turn::Turn;

/// The session of each `Idempotency-Key`, read from the store when first needed.
#[derive(Default)]
pub(super) struct Keys {
    sessions: Option<HashMap<Fingerprint, SessionId>>,
    added: usize,
}

impl Agent {
    /// Saves the draft and starts its turn, or finds the turn that had the same `key`.
    pub(crate) async fn start(
        self: &Arc<Self>,
        draft: Draft,
        key: Option<Fingerprint>,
        is_attended: bool,
    ) -> Result<Arc<Turn>, ApiError> {
        // In a task of its own, so that a caller who leaves cannot part the saving from the start.
        tokio::spawn(self.clone().start_in_order(draft, key, is_attended)).await?
    }

    /// The session's latest turn, if that is running or still in memory.
    pub(crate) fn recent_turn(&self, id: &SessionId) -> Option<Arc<Turn>> {
        self.turns.find(id)
    }

    /// The session's latest turn.
    pub(crate) async fn latest_turn(&self, id: &SessionId) -> Result<Option<Arc<Turn>>, ApiError> {
        if let Some(turn) = self.turns.find(id) {
            return Ok(Some(turn));
        }
        let _no_start = self.starting.lock().await;
        if let Some(turn) = self.turns.find(id) {
            return Ok(Some(turn));
        }
        let stored = self.load(id).await?;
        Ok(stored.map(|session| Turn::restore(session.id, &session.latest, session.past.messages)))
    }

    /// The session as it stands. A turn that is stored as running, and is not, was interrupted.
    pub(super) async fn load(&self, id: &SessionId) -> Result<Option<Session>, ApiError> {
        let (store, wanted) = (self.store.clone(), id.clone());
        let rest = self.turns.rest(id);
        let mut session = spawn_blocking(move || store.load(&wanted)).await??;
        if let (Some(session), Some(before), Some(after)) =
            (&mut session, rest, self.turns.rest(id))
            && before.lasts_until(&after)
        {
            session.latest.note_abandoned();
        }
        Ok(session)
    }

    /// Removes attachments once they are older than `upload_ttl` and their turn is over.
    pub(crate) async fn expire_uploads(&self) -> Infallible {
        let Some(ttl) = self.intake.upload_ttl else {
            return std::future::pending().await;
        };
        loop {
            let no_start = self.starting.lock().await;
            let running = self.turns.running();
            let in_use = running
                .iter()
                .flat_map(|turn| &turn.files)
                .map(|file| file.path.clone());
            self.intake.remove_old_uploads(ttl, in_use.collect()).await;
            drop(no_start);
            sleep((ttl / 2).clamp(Duration::from_millis(100), Duration::from_secs(60))).await;
        }
    }

    async fn start_in_order(
        self: Arc<Self>,
        mut draft: Draft,
        key: Option<Fingerprint>,
        is_attended: bool,
    ) -> Result<Arc<Turn>, ApiError> {
        let mut keys = self.starting.lock().await;
        if let Some(key) = &key
            && let Some(first) = self.turn_with_key(&mut keys, key).await?
        {
            return Ok(first);
        }
        let (id, stored) = match draft.session_id.take() {
            Some(id) => {
                self.check_room(&id)?;
                let stored = self.load(&id).await?;
                (id, stored)
            }
            None => (SessionId::random(), None),
        };
        self.check_room(&id)?;
        let _saving = self.turns.saving(&id);
        let store = self.store.clone();
        let save = move || {
            let history = std::mem::take(&mut draft.history);
            let input = draft.save()?;
            let record = Record::running(input.prompt.clone(), input.attachments.clone(), key);
            let session = Session::begin(id, stored, record, history);
            store
                .save(&session)
                .inspect_err(|_| input::remove_all(&input.attachments))?;
            Ok::<_, ApiError>((session, input))
        };
        let (session, input) = spawn_blocking(save).await??;
        let turn = Turn::new(
            session.id.clone(),
            &session.latest,
            is_attended,
            self.bounds,
        );
        if let (Some(key), Some(sessions)) = (&turn.key, &mut keys.sessions) {
            sessions.insert(key.clone(), session.id.clone());
            keys.added += 1;
        }
        self.turns.add(turn.clone());
        tokio::spawn(self.clone().run(turn.clone(), session, input));
        Ok(turn)
    }

    fn check_room(&self, id: &SessionId) -> Result<(), ApiError> {
        if self.turns.is_running(id) {
            let message =
                format!("the session {id} has a turn under way; wait for it, or cancel it");
            return Err(ApiError::new(Reason::SessionBusy, message));
        }
        if self.turns.running().len() >= self.max_turns {
            let message = format!(
                "the instance is at its limit of {} turns at once",
                self.max_turns
            );
            return Err(ApiError::new(Reason::TooManyTurns, message));
        }
        Ok(())
    }

    async fn turn_with_key(
        &self,
        keys: &mut Keys,
        key: &Fingerprint,
    ) -> Result<Option<Arc<Turn>>, ApiError> {
        // Reading them again now and then forgets the keys of sessions that have been removed.
        if keys.sessions.is_none() || keys.added > self.store.capacity() {
            let store = self.store.clone();
            *keys = Keys {
                sessions: Some(spawn_blocking(move || store.keys()).await?),
                added: 0,
            };
        }
        let Some(id) = keys
            .sessions
            .as_ref()
            .and_then(|sessions| sessions.get(key))
        else {
            return Ok(None);
        };
        if let Some(turn) = self
            .turns
            .find(id)
            .filter(|turn| turn.key.as_ref() == Some(key))
        {
            return Ok(Some(turn));
        }
        Ok(self.load(id).await?.and_then(|session| {
            let record = session.turn_with_key(key)?.clone();
            Some(Turn::restore(session.id, &record, session.past.messages))
        }))
    }

    async fn run(self: Arc<Self>, turn: Arc<Turn>, mut session: Session, input: Input) {
        let started = Instant::now();
        let halt = async {
            match turn
                .cancel
                .run_until_cancelled(sleep(self.turn_timeout))
                .await
            {
                Some(()) => Failure::Timeout(format!(
                    "the turn took over {}",
                    show_duration(self.turn_timeout)
                )),
                None => Failure::Cancelled,
            }
        };
        let job = Job {
            turn: &turn,
            input: &input,
            past: &mut session.past,
            warning: &mut session.latest.warning,
        };
        let outcome = self.runner.run(job, halt).await;
        if let Ok(result) = &outcome {
            session.remember([
                input.as_message(&[]),
                Message::new("assistant", result.clone().into()),
            ]);
        }
        session.latest.end(outcome);
        session.latest.duration_ms = Some(started.elapsed().as_millis() as u64);
        session.latest.last_event = Some(turn.next_event());

        spawn_blocking(move || {
            // The agent has done its work, so a full disk must not cost the caller the answer too.
            let warning = self
                .store
                .save(&session)
                .err()
                .map(|error| error.to_string());
            if let Some(warning) = &warning {
                tracing::warn!("{warning}");
            }
            turn.end(&session.latest, session.past.messages, warning);
            self.turns.forget_old();
            let running = self.turns.running();
            self.store.prune(
                &running
                    .iter()
                    .map(|turn| turn.session_id.clone())
                    .collect::<Vec<_>>(),
            );
        });
    }
}
