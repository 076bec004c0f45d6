//! `ask`: a turn of the sandbox's own agent.
//!
//! A turn can outlast any client's timeout. So a call follows its events only for a while, or up to a
//! question, and then gives the model a [`Place`] from which to resume.

use std::fmt;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::HeaderValue;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout, timeout_at};
use towline_shared::api::agent::{ANSWER, CANCEL, Change, EVENTS, INPUT, OutputOptions, SessionId};
use towline_shared::api::header::{LAST_EVENT_ID, PREFER};
use towline_shared::api::{ErrorBody, Feature, Route};
use towline_shared::{ApiError, Reason, body};

use super::path::MAX_PATH;
use super::{Arguments, Effect, Outcome, text};
use crate::serve::fields::given;
use crate::serve::mcp::bounded::{Excerpt, First, MAX_TEXT, shorten};
use crate::serve::mcp::call::{Call, MAX_ANSWER, Undo, cutoff, parse, too_large, undoable};
use crate::serve::mcp::failure::Failure;

const DEFAULT_WAIT: f64 = 45.0;

/// For the events that a turn already has, when no wait is asked for.
const LEAST_WAIT: Duration = Duration::from_millis(200);

const MAX_CHANGES: usize = 100;

/// Hand a task or a question to the sandbox's own AI agent, if it has one, and get its answer and the
/// files that it changed. Start a turn with `prompt`. If the agent needs longer than `wait` or asks
/// something, the result has a `resume` value: call again with that in place of `prompt`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Ask {
    /// What to ask. The agent sees nothing of your conversation
    prompt: Option<String>,
    /// With `prompt`, the session of an earlier answer, to go on with that conversation
    session_id: Option<String>,
    /// From the last result, to come back to a turn that has not ended
    resume: Option<String>,
    /// With `resume`, the answer to the agent's question
    answer: Option<String>,
    /// With `resume`, end the turn
    #[serde(default)]
    cancel: bool,
    /// Seconds to wait for the answer: 45 by default, and 50 at most
    wait: Option<f64>,
}

/// A session, and the last of its events that the model has been told of.
#[derive(Clone)]
struct Place {
    session: SessionId,
    /// 0 before any.
    event: u64,
    /// That event is a question with no answer yet, so it is told again.
    is_asking: bool,
}

/// What every event has.
#[derive(Deserialize)]
struct Event {
    r#type: String,
    id: Option<String>,
}

#[derive(Deserialize)]
struct Question {
    question: Option<Box<RawValue>>,
    options: Option<Box<RawValue>>,
    command: Option<Box<RawValue>>,
    diff: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Output {
    result: String,
    warning: Option<String>,
    #[serde(default)]
    changes: First<Change, MAX_CHANGES>,
    #[serde(default)]
    changes_truncated: bool,
}

/// The data of server-sent events, which the executor writes on one line each.
struct Events {
    chunks: BodyDataStream,
    chunk: Bytes,
    line: Vec<u8>,
    /// The line is too long to hold, and is being passed over.
    is_skipping: bool,
    /// The latest data was passed over.
    has_skipped: bool,
}

impl Arguments for Ask {
    const NAME: &str = "ask";
    const TITLE: &str = "Ask the sandbox's agent";
    const ROUTE: Route = INPUT.route();
    const EFFECT: Effect = Effect::Runs;
    const TAKES_OWN_SLOT: bool = true;

    async fn run(self, call: Call) -> Outcome {
        let deadline = call.deadline(self.wait.unwrap_or(DEFAULT_WAIT))?;
        let [prompt, session, resume] = [self.prompt, self.session_id, self.resume].map(given);
        let is_reply = self.answer.is_some() || self.cancel;
        let (place, undo) = match (prompt, resume) {
            (Some(prompt), None) if !is_reply => {
                let session = session.map_or_else(|| Ok(SessionId::random()), SessionId::try_from);
                let session = session.map_err(Failure::of_arguments)?;
                call.take_slot()?;
                let options = options(&call).await?;
                undoable(start(call.clone(), prompt, session, options)).await?
            }
            (None, Some(resume)) => {
                let mut place = Place::parse(&resume)
                    .filter(|place| session.is_none_or(|id| id == place.session.as_str()))
                    .ok_or_else(|| Failure::of_arguments("`resume` is not as a result gave it"))?;
                if self.cancel {
                    cancel(call, place.session).await?;
                    return text("[The turn has ended.]");
                }
                match self.answer {
                    Some(answer) => place = reply(&call, place, answer).await?,
                    None => call.take_slot()?,
                }
                let undo = Undo::by(cancel(call.clone(), place.session.clone()));
                (place, undo)
            }
            _ => {
                return Err(Failure::of_arguments(
                    "give either `prompt` or `resume`; `answer` and `cancel` go with `resume`",
                ));
            }
        };
        let outcome = follow(&call, place.clone(), deadline).await;
        undo.keep();
        outcome.unwrap_or_else(|failure| match failure.reason() {
            Some(Reason::SessionNotFound | Reason::TooLarge) => Err(failure),
            _ => Err(failure.followed_by(format_args!(
                "The turn may still be running. To come back to it, call ask with resume={place}"
            ))),
        })
    }
}

/// As far as the executor has them. It returns once the sandbox has a tunnel.
async fn options(call: &Call) -> Result<OutputOptions, ApiError> {
    let sandbox = call.sandbox()?;
    Ok(OutputOptions {
        omit_history: sandbox.has(Feature::OMIT_HISTORY).await?,
        changes: sandbox.has(Feature::CHANGES).await?,
    })
}

async fn start(
    call: Call,
    prompt: String,
    session: SessionId,
    options: OutputOptions,
) -> Result<(Place, Undo), Failure> {
    let input = json!({"prompt": prompt, "session_id": session});
    let request = call.to(&INPUT, options).json(&input);
    let at_once = HeaderValue::from_static("respond-async");
    request.header(PREFER, at_once).done().await?;
    let undo = Undo::by(cancel(call, session.clone()));
    let place = Place {
        session,
        event: 0,
        is_asking: false,
    };
    Ok((place, undo))
}

/// Answers the question at `place`, even at a full quota, and gives the place after it.
async fn reply(call: &Call, mut place: Place, answer: String) -> Result<Place, Failure> {
    if !place.is_asking {
        let message = "that `resume` did not come with a question";
        return Err(ApiError::new(Reason::NoQuestion, message).into());
    }
    place.is_asking = false;
    let answer = json!({"answer": answer, "request_id": place.event.to_string()});
    let request = call.to(&ANSWER, ()).of(place.session.as_str());
    let sent = request.json(&answer).done().await;
    let go_on = format!("To go on, call ask with only resume={place}");
    sent.map_err(|failure| match failure.reason() {
        Some(Reason::NoQuestion) => failure.followed_by(&go_on),
        _ => failure,
    })?;
    call.take_slot().map_err(|full| {
        Failure::from(full).followed_by(format!("The agent did get your answer. {go_on}"))
    })?;
    Ok(place)
}

async fn cancel(call: Call, session: SessionId) -> Result<(), Failure> {
    let request = call.to(&CANCEL, ()).of(session.as_str());
    request.done().await
}

/// The inner failure is the turn's. The outer one means that it could not be followed.
async fn follow(call: &Call, mut place: Place, deadline: Instant) -> Result<Outcome, Failure> {
    let opened = timeout_at(cutoff(deadline), events_from(call, &place)).await;
    let Ok(events) = opened else {
        return Ok(still_working(&place));
    };
    let mut events = events?;
    let (deadline, mut is_last_step) = (deadline.max(Instant::now() + LEAST_WAIT), false);
    while !is_last_step {
        let step = call.step_towards(deadline);
        is_last_step = step.is_zero();
        let Ok(json) = timeout(step, events.next()).await else {
            continue;
        };
        let json = json?;
        let Event { r#type, id } = parse(&json)?;
        if let Some(event) = id.and_then(|id| id.parse::<u64>().ok()) {
            place.event = event;
            place.is_asking = r#type == "ask_user";
        }
        match r#type.as_str() {
            "OUTPUT" => return Ok(text(parse::<Output>(&json)?.show(&place))),
            "ERROR" => return Ok(Err(parse::<ErrorBody>(&json)?.into())),
            "ask_user" => return Ok(text(parse::<Question>(&json)?.show(&place))),
            _ => {}
        }
    }
    Ok(still_working(&place))
}

async fn events_from(call: &Call, place: &Place) -> Result<Events, Failure> {
    let mut request = call.to(&EVENTS, options(call).await?);
    let last = place.event.saturating_sub(u64::from(place.is_asking));
    if last > 0 {
        request = request.header(LAST_EVENT_ID, last.into());
    }
    Ok(Events::new(
        request.of(place.session.as_str()).send().await?,
    ))
}

fn still_working(place: &Place) -> Outcome {
    text(format!(
        "[The agent is still working. To wait for it, call ask with resume={place}]"
    ))
}

impl Place {
    fn parse(text: &str) -> Option<Self> {
        let (event, session) = text.split_once(':')?;
        let question = event.strip_prefix('q');
        Some(Self {
            event: question.unwrap_or(event).parse().ok()?,
            is_asking: question.is_some(),
            session: session.to_owned().try_into().ok()?,
        })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = if self.is_asking { "q" } else { "" };
        write!(f, "{mark}{}:{}", self.event, self.session)
    }
}

impl Question {
    fn show(self, place: &Place) -> String {
        let parts = [
            ("The agent asks", self.question),
            ("Command", self.command),
            ("Diff", self.diff),
            ("Options", self.options),
        ];
        let mut text = String::new();
        for (heading, json) in parts {
            if let Some(json) = json.filter(|json| json.get() != "[]") {
                text += &format!("{heading}: {}\n", Excerpt::of(json.get()));
            }
        }
        format!("{text}[It waits for you. Call ask with your `answer` and resume={place}]")
    }
}

impl Output {
    fn show(self, place: &Place) -> String {
        let mut result = Excerpt::new(MAX_TEXT * 2 / 3);
        result.push(&self.result);
        let mut text = format!("{}\n", result.to_string().trim_end());
        if let Some(warning) = self.warning {
            text += &format!("[Warning: {}]\n", Excerpt::of(&warning));
        }
        let mut shown = 0;
        for change in &self.changes.items {
            if text.len() < MAX_TEXT - MAX_PATH {
                let path = shorten(&change.path, MAX_PATH);
                text += &format!("[{:?} {path}]\n", change.r#type);
                shown += 1;
            }
        }
        if self.changes_truncated || shown < self.changes.total {
            text += "[More files changed than are listed.]\n";
        }
        let session = &place.session;
        format!("{text}[To go on with this conversation, call ask with session_id={session}]")
    }
}

impl Events {
    fn new(body: Body) -> Self {
        Self {
            chunks: body.into_data_stream(),
            chunk: Bytes::new(),
            line: Vec::new(),
            is_skipping: false,
            has_skipped: false,
        }
    }

    /// Nothing is lost if this is dropped. The caller stops at the last event, so the end is a failure.
    async fn next(&mut self) -> Result<Vec<u8>, Failure> {
        loop {
            if self.chunk.is_empty() {
                self.chunk = match self.chunks.try_next().await.map_err(body::incomplete)? {
                    Some(chunk) => chunk,
                    None if self.has_skipped => return Err(too_large(MAX_ANSWER)),
                    None => return Err(body::incomplete("the turn has no last event").into()),
                };
            }
            let end = self.chunk.iter().position(|&byte| byte == b'\n');
            let piece = self
                .chunk
                .split_to(end.map_or(self.chunk.len(), |at| at + 1));
            self.is_skipping |= (self.line.len() + piece.len()) as u64 > MAX_ANSWER;
            if !self.is_skipping {
                self.line.extend_from_slice(&piece);
            }
            if end.is_none() {
                continue;
            }
            let mut line = std::mem::take(&mut self.line);
            if std::mem::take(&mut self.is_skipping) {
                self.has_skipped = true;
            } else if line.starts_with(b"data:") {
                self.has_skipped = false;
                line.drain(.."data:".len());
                return Ok(line);
            }
        }
    }
}
