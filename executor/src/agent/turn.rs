//! One turn as its watchers see it: numbered events, open questions, and its end.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Map, Value, json};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;
use towline_shared::api::agent::{Attachment, OutputOptions, SessionId};
use towline_shared::units::show_size;
use towline_shared::{ApiError, Fingerprint, Reason};

use super::output::Output;
use super::session::{Ended, Failure, Record};
use super::text::Json;

/// Questions that may wait at once. An agent that asks more is not waiting for answers.
const MAX_QUESTIONS: usize = 64;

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
    /// Whether its caller can hear a question and answer it.
    is_attended: bool,
    bounds: Bounds,
    log: watch::Sender<Log>,
    questions: Mutex<VecDeque<(u64, oneshot::Sender<Value>)>>,
    end_was_sent: AtomicBool,
}

struct Log {
    /// The number of the turn's first event, and that of the next.
    first: u64,
    next: u64,
    events: VecDeque<Event>,
    kept: u64,
    total: u64,
    outcome: Option<Result<Arc<Output>, Failure>>,
}

/// The members of two objects as one.
#[derive(Serialize)]
pub(super) struct Merged<A, B> {
    #[serde(flatten)]
    pub(super) first: A,
    #[serde(flatten)]
    pub(super) rest: B,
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
            is_attended,
            bounds,
            log: watch::Sender::new(Log {
                first,
                next: first,
                events: VecDeque::new(),
                kept: 0,
                total: 0,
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
            log.next = record.final_event();
            // How many events an interrupted turn had is not known.
            log.first = record.last_event.map_or(log.next, |_| log.first);
        });
        turn.end(&record, history, None);
        turn.end_was_sent.store(true, Relaxed);
        turn
    }

    /// Adds one of the agent's events, and returns its number.
    pub(super) fn emit(&self, fields: Map<String, Value>) -> Result<u64, Failure> {
        let (mut id, mut total) = (0, 0);
        self.log.send_modify(|log| {
            (id, total) = (self.append(log, self.number(log, fields)), log.total)
        });
        if total > self.bounds.total {
            let limit = show_size(self.bounds.total);
            return Err(Failure::Agent(format!(
                "the agent sent over {limit} of events in one turn"
            )));
        }
        Ok(id)
    }

    /// Emits a question. What it returns gives the answer, or `None` where no one can give one.
    pub(super) fn ask(
        &self,
        mut fields: Map<String, Value>,
    ) -> Result<impl Future<Output = Option<Value>> + use<>, Failure> {
        // ConnectOnion's clients differ in which of the two they read.
        let question = fields
            .get("question")
            .or(fields.get("text"))
            .cloned()
            .unwrap_or_default();
        fields.insert("question".to_owned(), question.clone());
        fields.insert("text".to_owned(), question);
        let (answer, answered) = oneshot::channel();
        let mut questions = self.questions.lock();
        if questions.len() == MAX_QUESTIONS {
            return Err(Failure::Agent(format!(
                "the agent asked over {MAX_QUESTIONS} questions at once"
            )));
        }
        let id = self.emit(fields)?;
        questions.extend(self.is_attended.then_some((id, answer)));
        Ok(async { answered.await.ok() })
    }

    /// Answers the question with that number, or without one the oldest.
    pub(crate) fn answer(&self, question: Option<u64>, answer: Value) -> Result<(), ApiError> {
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
        self.log.borrow().next
    }

    /// Adds the last event, from the turn's final `record`.
    pub(super) fn end(&self, record: &Record, history: Json, warning: Option<String>) {
        self.questions.lock().clear();
        let outcome = record.failure.clone().map_or(Ok(()), Err);
        let outcome =
            outcome.map(|()| Arc::new(Output::new(&self.session_id, record, history, warning)));
        self.log.send_modify(|log| {
            let last = match &outcome {
                // Each watcher has its own options. The history is on disk, and no part of the log.
                Ok(output) => output.event(log.next, OutputOptions { omit_history: true }),
                Err(failure) => self.number(log, error_fields(failure.clone().into())),
            };
            self.append(log, last);
            log.outcome = Some(outcome);
        });
    }

    pub(crate) fn is_running(&self) -> bool {
        self.log.borrow().outcome.is_none()
    }

    /// Whether anyone has been sent its result.
    pub(crate) fn end_was_sent(&self) -> bool {
        self.end_was_sent.load(Relaxed)
    }

    /// What its events take up, and its output, which is as large as the last of them.
    pub(super) fn size(&self) -> u64 {
        let log = self.log.borrow();
        log.kept + log.events.back().map_or(0, |last| last.json.rope().len())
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
        // One borrow: a writer that queued between two would wait for the first, and the second for it.
        let Log { first, next, .. } = *log.borrow();
        // A number that this turn has not reached is from a session that was since forgotten.
        let after = after.filter(|&after| after < next);
        Watcher {
            turn: self,
            log,
            next: after.map_or(first, |after| first.max(after + 1)),
            options,
        }
    }

    /// `fields` as the next event.
    fn number(&self, log: &Log, mut fields: Map<String, Value>) -> Json {
        // ConnectOnion's clients remember an ID only if it is a string.
        fields.insert("id".to_owned(), log.next.to_string().into());
        fields.insert("session_id".to_owned(), self.session_id.to_string().into());
        Json::of(fields)
    }

    fn append(&self, log: &mut Log, json: Json) -> u64 {
        let id = log.next;
        while let Some(oldest) = log.events.pop_front_if(|_| log.kept > self.bounds.kept) {
            log.kept -= oldest.json.rope().len();
        }
        log.next += 1;
        log.kept += json.rope().len();
        log.total += json.rope().len();
        log.events.push_back(Event { id: Some(id), json });
        id
    }
}

impl Watcher {
    /// The next event, or `None` after the last. Safe to cancel.
    pub(crate) async fn next(&mut self) -> Option<Event> {
        let next = self.next;
        let log = self
            .log
            .wait_for(|log| log.next > next || log.outcome.is_some())
            .await
            .ok()?;
        let oldest = log.next - log.events.len() as u64;
        if next < oldest {
            self.next = oldest;
            let notice = json!({"type": "dropped", "count": oldest - next, "session_id": self.turn.session_id});
            return Some(Event {
                id: None,
                json: Json::of(notice),
            });
        }
        let mut event = log.events.get((next - oldest) as usize)?.clone();
        self.next += 1;
        if self.next == log.next && log.outcome.is_some() {
            self.turn.end_was_sent.store(true, Relaxed);
            if let Some(Ok(output)) = &log.outcome {
                event.json = output.event(next, self.options);
            }
        }
        Some(event)
    }

    /// The number that the first event from here follows.
    pub(crate) fn place(&self) -> u64 {
        self.next.saturating_sub(1)
    }

    pub(crate) fn turn(&self) -> &Arc<Turn> {
        &self.turn
    }
}

/// An event of the type `kind`, with the members of the object `rest`.
pub(super) fn fields(kind: &str, rest: Value) -> Map<String, Value> {
    let mut fields = match rest {
        Value::Object(fields) => fields,
        _ => Map::new(),
    };
    fields.insert("type".to_owned(), kind.into());
    fields
}

pub(crate) fn error_fields(error: ApiError) -> Map<String, Value> {
    fields("ERROR", json!(error.with_error_key().body()))
}

pub(crate) fn no_question() -> ApiError {
    ApiError::new(
        Reason::NoQuestion,
        "the agent is not waiting for that answer",
    )
}

/// An event's number as clients send it back: a string or a number.
pub(crate) fn event_number(id: &Value) -> Option<u64> {
    id.as_u64().or_else(|| id.as_str()?.parse().ok())
}
