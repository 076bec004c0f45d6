//! One turn as its watchers see it: numbered events, open questions, and its end.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;
use towline_shared::api::agent::{Attachment, OutputOptions, SessionId};
use towline_shared::units::show_size;
use towline_shared::{ApiError, Fingerprint, Reason};

use super::events::{Closed, Events, Stretch};
use super::message::typed;
use super::output::Output;
use super::session::{Ended, Failure, Record};
use super::text::{Json, MaybeNode, Node, Object};
use crate::task::spawn_blocking;

/// Questions that may wait at once. An agent that asks more is not waiting for answers.
const MAX_QUESTIONS: usize = 64;

/// What an ended turn's events may hold outside the budget.
const MAX_HELD_AFTER_END: u64 = 16 * 1024;

/// The newest events that are kept, in bytes, when the disk is full.
const MAX_KEPT_OFF_DISK: u64 = 1024 * 1024;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Bounds {
    /// The newest events that are kept for replay, in bytes.
    pub(super) kept: u64,
    /// All of a turn's events, in bytes.
    pub(super) total: u64,
}

pub(crate) struct Turn {
    pub(crate) session_id: SessionId,
    pub(super) key: Option<Fingerprint>,
    pub(crate) files: Vec<Attachment>,
    pub(crate) cancel: CancellationToken,
    /// Set when the executor stops, before its agent is asked to end.
    pub(super) is_interrupted: AtomicBool,
    /// Whether its caller can hear a question and answer it.
    is_attended: bool,
    bounds: Bounds,
    log: watch::Sender<Log>,
    questions: Mutex<VecDeque<(u64, oneshot::Sender<Json>)>>,
    end_was_sent: AtomicBool,
}

struct Log {
    /// The number of the turn's first event.
    first: u64,
    /// All but the last, which is made from the outcome.
    events: Events,
    total: u64,
    /// What the outcome keeps alive, in memory and on disk.
    last_size: u64,
    outcome: Option<Result<Arc<Output>, Failure>>,
}

#[derive(Clone)]
pub(crate) struct Event {
    /// `None` for a notice that is no part of the turn.
    pub(crate) id: Option<u64>,
    pub(crate) json: Json,
}

/// A place in a turn's events.
pub(crate) struct Watcher {
    turn: Arc<Turn>,
    log: watch::Receiver<Log>,
    next: u64,
    /// The events from `next` on that have been read already.
    ahead: Stretch,
    options: OutputOptions,
}

impl Turn {
    pub(super) fn new(
        session_id: SessionId,
        record: &Record,
        is_attended: bool,
        bounds: Bounds,
    ) -> Arc<Self> {
        let first = record.first_event;
        Arc::new(Self {
            session_id,
            key: record.key.clone(),
            files: record.files.clone(),
            cancel: CancellationToken::new(),
            is_interrupted: AtomicBool::new(false),
            is_attended,
            bounds,
            log: watch::Sender::new(Log {
                first,
                events: Events::starting_at(first),
                total: 0,
                last_size: 0,
                outcome: None,
            }),
            questions: Mutex::default(),
            end_was_sent: AtomicBool::new(false),
        })
    }

    /// A turn that has ended, of which only the last event is left.
    pub(super) fn restore(
        Ended {
            id,
            record,
            history,
        }: Ended,
    ) -> Arc<Self> {
        let turn = Self::new(id, &record, false, Bounds::default());
        turn.log.send_modify(|log| {
            log.events = Events::starting_at(record.final_event());
            // How many events an interrupted turn had is not known.
            log.first = record.last_event.map_or(log.events.next, |_| log.first);
        });
        turn.end(&record, history, 0, None);
        turn.end_was_sent.store(true, Relaxed);
        turn
    }

    /// Adds one of the agent's events, which has no `id` or `session_id`.
    pub(super) async fn emit(&self, event: Object) -> Result<(), Failure> {
        self.add(event)?;
        self.store_full_batch().await;
        Ok(())
    }

    /// Emits a question. What it returns gives the answer, or `None` where no one can give one.
    pub(super) async fn ask(
        &self,
        event: Object,
        question: Json,
    ) -> Result<impl Future<Output = Option<Json>> + use<>, Failure> {
        // ConnectOnion's clients differ in which of the two they read.
        let event = event
            .with("question", question.clone())
            .with("text", question);
        let (answer, answered) = oneshot::channel();
        {
            let mut questions = self.questions.lock();
            if questions.len() == MAX_QUESTIONS {
                return Err(Failure::Agent(format!(
                    "the agent asked over {MAX_QUESTIONS} questions at once"
                )));
            }
            let id = self.add(event)?;
            questions.extend(self.is_attended.then_some((id, answer)));
        }
        self.store_full_batch().await;
        Ok(async { answered.await.ok() })
    }

    /// Answers the question with that number, or without one the oldest.
    pub(crate) fn answer(&self, question: Option<u64>, answer: Json) -> Result<(), ApiError> {
        let mut questions = self.questions.lock();
        let place = questions
            .iter()
            .position(|&(id, _)| question.is_none_or(|question| question == id));
        let (_, waiting) = place
            .and_then(|place| questions.remove(place))
            .ok_or_else(no_question)?;
        waiting.send(answer).map_err(|_| no_question())
    }

    /// The number that the next event will get.
    pub(super) fn next_event(&self) -> u64 {
        self.log.borrow().events.next
    }

    /// Gives back the disk that its events take. The newest move to memory if there is room. It blocks.
    pub(super) fn leave_disk(&self) {
        quietly(&self.log, |events| events.trim(MAX_KEPT_OFF_DISK));
        for batch in quietly(&self.log, Events::close_all) {
            match batch.hold() {
                Some(held) => quietly(&self.log, |events| events.put_back(held)),
                None => return quietly(&self.log, |events| events.trim(0)),
            }
        }
    }

    /// Adds the last event, from the turn's final `record`. `pinned` is what `history` keeps alive,
    /// which includes the result. It blocks if there were other events.
    pub(super) fn end(&self, record: &Record, history: Json, pinned: u64, warning: Option<String>) {
        self.questions.lock().clear();
        let outcome = record.failure.clone().map_or(Ok(()), Err);
        let outcome =
            outcome.map(|()| Arc::new(Output::new(&self.session_id, record, history, warning)));
        let pinned = if outcome.is_ok() { pinned } else { 0 };
        let mut closed = None;
        self.log.send_modify(|log| {
            log.events.trim(self.bounds.kept);
            log.outcome = Some(outcome);
            let least = OutputOptions {
                omit_history: true,
                changes: false,
            };
            let last = self.last_event(log, least);
            log.last_size = last.map_or(0, |last| last.rope().len()).max(pinned);
            closed = log.events.close_if_over(MAX_HELD_AFTER_END);
        });
        closed.into_iter().for_each(|batch| store(batch, &self.log));
    }

    pub(crate) fn is_running(&self) -> bool {
        self.log.borrow().outcome.is_none()
    }

    /// Whether anyone has been sent its result.
    pub(crate) fn end_was_sent(&self) -> bool {
        self.end_was_sent.load(Relaxed)
    }

    /// What it keeps alive, in memory and on disk.
    pub(super) fn size(&self) -> u64 {
        let log = self.log.borrow();
        log.events.size() + log.last_size
    }

    pub(super) async fn ended(&self) {
        let _ = self
            .log
            .subscribe()
            .wait_for(|log| log.outcome.is_some())
            .await;
    }

    /// Waits for the end.
    pub(crate) async fn outcome(&self) -> Result<Arc<Output>, ApiError> {
        self.ended().await;
        self.end_was_sent.store(true, Relaxed);
        let outcome = self.log.borrow().outcome.clone();
        Ok(outcome.unwrap_or(Err(Failure::Interrupted))?)
    }

    /// Watches the events that follow the number `after`.
    pub(crate) fn watch(self: Arc<Self>, after: Option<u64>, options: OutputOptions) -> Watcher {
        let log = self.log.subscribe();
        let (first, next) = {
            let log = log.borrow();
            (
                log.first,
                log.events.next + u64::from(log.outcome.is_some()),
            )
        };
        // A number that this turn has not reached is from a session that was since forgotten.
        let after = after.filter(|&after| after < next);
        Watcher {
            turn: self,
            log,
            next: after.map_or(first, |after| first.max(after + 1)),
            ahead: Stretch::default(),
            options,
        }
    }

    /// Returns its number.
    fn add(&self, event: Object) -> Result<u64, Failure> {
        let (mut id, mut total) = (0, 0);
        self.log.send_modify(|log| {
            id = log.events.next;
            let event = self.numbered(event, id);
            log.total += event.rope().len();
            total = log.total;
            log.events.trim(self.bounds.kept);
            log.events.push(event);
        });
        if total > self.bounds.total {
            let limit = show_size(self.bounds.total);
            return Err(Failure::Agent(format!(
                "the agent sent over {limit} of events in one turn"
            )));
        }
        Ok(id)
    }

    async fn store_full_batch(&self) {
        if let Some(batch) = quietly(&self.log, Events::close_if_full) {
            let log = self.log.clone();
            let _ = spawn_blocking(move || store(batch, &log)).await;
        }
    }

    fn numbered(&self, event: Object, id: u64) -> Json {
        // ConnectOnion's clients remember an ID only if it is a string.
        let number = json!({"id": id.to_string(), "session_id": self.session_id});
        event.and(Object::of(number)).into()
    }

    fn last_event(&self, log: &Log, options: OutputOptions) -> Option<Json> {
        Some(match log.outcome.as_ref()? {
            Ok(output) => output.event(log.events.next, options),
            Err(failure) => self.numbered(error_event(failure.clone().into()), log.events.next),
        })
    }
}

/// Blocks. If there is no room for the batch anywhere, the oldest events go early.
fn store(batch: Closed, log: &watch::Sender<Log>) {
    let kept = MAX_KEPT_OFF_DISK.max(batch.len());
    match batch.store() {
        Some(stored) => quietly(log, |events| events.put_back(stored)),
        None => quietly(log, |events| events.trim(kept)),
    }
}

/// Makes a change that no watcher need wake for.
fn quietly<T: Default>(log: &watch::Sender<Log>, change: impl FnOnce(&mut Events) -> T) -> T {
    let mut outcome = T::default();
    log.send_if_modified(|log| {
        outcome = change(&mut log.events);
        false
    });
    outcome
}

impl Watcher {
    /// The next event, or `None` after the last. Safe to cancel.
    pub(crate) async fn next(&mut self) -> Option<Event> {
        let id = Some(self.next);
        if self.ahead.is_empty() {
            let next = self.next;
            let has_come = |log: &Log| log.events.next > next || log.outcome.is_some();
            let stretch = {
                let log = self.log.wait_for(has_come).await.ok()?;
                let oldest = log.events.oldest;
                if next < oldest {
                    self.next = oldest;
                    let notice = json!({"type": "dropped", "count": oldest - next, "session_id": self.turn.session_id});
                    let json = Json::of(notice);
                    return Some(Event { id: None, json });
                }
                if next == log.events.next {
                    let json = self.turn.last_event(&log, self.options)?;
                    self.turn.end_was_sent.store(true, Relaxed);
                    self.next += 1;
                    return Some(Event { id, json });
                }
                log.events.starting_with(next)?
            };
            self.ahead = stretch.load().await;
        }
        let json = self.ahead.pop()?;
        self.next += 1;
        Some(Event { id, json })
    }

    /// The number that the first event from here follows.
    pub(crate) fn place(&self) -> u64 {
        self.next.saturating_sub(1)
    }

    pub(crate) fn turn(&self) -> &Arc<Turn> {
        &self.turn
    }
}

pub(crate) fn error_event(error: ApiError) -> Object {
    typed("ERROR").and(Object::of(error.with_error_key().body()))
}

pub(crate) fn no_question() -> ApiError {
    ApiError::new(
        Reason::NoQuestion,
        "the agent is not waiting for that answer",
    )
}

/// An event's number as clients send it back: a string or a number.
pub(crate) fn event_number(id: &Option<Node>) -> io::Result<Option<u64>> {
    Ok(id.parse()?.or(id.string()?.and_then(|id| id.parse().ok())))
}
