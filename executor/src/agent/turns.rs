//! Starting, running and finding turns. A turn is a task of the executor's, whoever watches it.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use towline_shared::api::agent::SessionId;
use towline_shared::units::show_duration;
use towline_shared::{ApiError, Fingerprint, Reason};

use super::Agent;
use super::changes::{Changes, Snapshot, Workspace};
use super::input::{self, Draft, Input};
use super::message::message;
use super::protocol::Job;
use super::session::{Failure, History, Record, Session, Store};
use super::turn::Turn;
use crate::task::{self, spawn_blocking};
use crate::users::User;

impl Agent {
    /// Saves the draft and starts its turn, or finds the turn that had the same `key`.
    pub(crate) async fn start(
        self: &Arc<Self>,
        draft: Draft,
        key: Option<Fingerprint>,
        is_attended: bool,
    ) -> Result<Arc<Turn>, ApiError> {
        // In a task of its own, so that a caller who leaves cannot part the saving from the start.
        task::spawn(self.clone().start_in_order(draft, key, is_attended)).await?
    }

    /// The time since a turn last ran.
    pub(crate) fn idle_time(&self) -> Option<Duration> {
        self.turns.idle_time()
    }

    /// The turns that are running will end as interrupted, however their agents exit.
    pub(crate) fn interrupt(&self) {
        for turn in self.turns.running() {
            turn.is_interrupted.store(true, Relaxed);
        }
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
        let id = id.clone();
        let ended = self.in_store(move |store| store.ended(&id)).await?;
        Ok(ended.map(Turn::restore))
    }

    /// A turn that is stored as running, and is not, was interrupted.
    pub(super) async fn latest_record(&self, id: &SessionId) -> Result<Option<Record>, ApiError> {
        let (rest, wanted) = (self.turns.rest(id), id.clone());
        let mut record = self.in_store(move |store| store.latest(&wanted)).await?;
        if let (Some(record), Some(before), Some(after)) = (&mut record, rest, self.turns.rest(id))
            && before.lasts_until(&after)
        {
            record.note_abandoned();
        }
        Ok(record)
    }

    pub(super) async fn in_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let store = self.store.clone();
        spawn_blocking(move || work(&store)).await?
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
        let _no_other_start = self.starting.lock().await;
        if let Some(key) = &key
            && let Some(first) = self.turn_with_key(key.clone()).await?
        {
            return Ok(first);
        }
        let id = draft.session_id.take().unwrap_or_else(SessionId::random);
        self.check_room(&id)?;
        let wants_changes = draft.wants_changes;
        let _saving = self.turns.saving(&id);
        let save = move |store: &Store| {
            let stored = store.load(&id)?;
            let messages = std::mem::take(&mut draft.history);
            let history = History::new(messages.lines, messages.count);
            let input = User::default().run(|| draft.save())?;
            let record = Record::running(input.prompt.clone(), input.attachments.clone(), key);
            let session = store
                .begin(id, stored, record, history)
                .inspect_err(|_| User::default().run(|| input::remove_all(&input.attachments)))?;
            Ok((session, input))
        };
        let (session, input) = self.in_store(save).await?;
        let turn = Turn::new(
            session.id.clone(),
            &session.latest,
            is_attended,
            self.bounds,
        );
        self.turns.add(turn.clone());
        task::spawn(
            self.clone()
                .run(turn.clone(), session, input, wants_changes),
        );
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

    async fn turn_with_key(&self, key: Fingerprint) -> Result<Option<Arc<Turn>>, ApiError> {
        if let Some(turn) = self.turns.with_key(&key) {
            return Ok(Some(turn));
        }
        let ended = self.in_store(move |store| store.find(&key)).await?;
        Ok(ended.map(Turn::restore))
    }

    async fn snapshot(&self) -> io::Result<Snapshot> {
        let (root, uploads) = (self.workspace.clone(), self.intake.uploads.clone());
        Snapshot::take(Workspace { root, uploads }).await
    }

    async fn run(
        self: Arc<Self>,
        turn: Arc<Turn>,
        mut session: Session,
        input: Input,
        wants_changes: bool,
    ) {
        let started = Instant::now();
        let before = match wants_changes {
            true => (turn.cancel).run_until_cancelled(self.snapshot()).await,
            false => None,
        };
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
        let mut outcome = match turn.cancel.is_cancelled() {
            true => Err(halt.await),
            false => self.runner.run(job, halt).await,
        };
        if turn.is_interrupted.load(Relaxed) {
            outcome = Err(Failure::Interrupted);
        }
        let exchange = outcome
            .as_ref()
            .ok()
            .map(|result| [input.as_message(&[]), message("assistant", result.clone())]);
        session.latest.end(outcome);
        // An executor that is stopping has no time for a walk.
        if let Some(before) = before.filter(|_| !turn.is_interrupted.load(Relaxed)) {
            let changes = async { before?.changes().await }.await;
            session.latest.changes = Some(changes.unwrap_or_else(|cause| {
                let warning = format!("the changes are not known: {cause}");
                session.latest.warn(warning);
                Changes::unknown()
            }));
        }
        session.latest.duration_ms = Some(started.elapsed().as_millis() as u64);
        session.latest.last_event = Some(turn.next_event());

        spawn_blocking(move || {
            // The agent has done its work, so a full disk must not cost the caller the answer too.
            let saved = self.store.end(&mut session, exchange.into_iter().flatten());
            if let Err(error) = &saved {
                tracing::warn!("{error}");
                if error.reason() == Reason::NoSpace {
                    turn.leave_disk();
                }
            }
            let warning = saved.err().map(|error| error.to_string());
            let history = session.past.history.to_json();
            self.turns.note_end();
            turn.end(&session.latest, history, session.pinned(), warning);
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
