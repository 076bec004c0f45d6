//! The agent's HTTP routes.

mod conversation;
mod frames;
mod input;
mod socket;

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, StatusCode, Uri};
use percent_encoding::utf8_percent_encode;
use serde::Serialize;
use serde_json::json;
use tokio::time::timeout;
use towline_shared::ApiError;
use towline_shared::api::agent::{
    ANSWER, AnswerFields, CANCEL, EVENTS, GET_SESSION, HEALTH, INFO, INPUT, INPUT_SOCKET,
    LIST_SESSIONS, MESSAGES, OutputOptions, SOCKET, TurnStarted, TurnStatus,
};
use towline_shared::api::header::{
    LAST_EVENT_ID, PREFER, PREFERENCE_APPLIED, RESUME_AFTER, SESSION_ID, accepts_events, mentions,
};
use towline_shared::api::{Coded, Success};
use towline_shared::limits::MB;
use towline_shared::text::ESCAPED;
use towline_shared::websocket::Upgrade;

use crate::agent::text::{Document, Json, Node, Object, Rope};
use crate::agent::{Agent, Event, Turn, cannot_hold, event_number, parse};
use crate::request::{IdempotencyKey, Segment};
use crate::serve::Handlers;

const JSON: [(HeaderName, &str); 1] = [(CONTENT_TYPE, "application/json")];

type Shared = State<Arc<Agent>>;

/// On these routes an error repeats its message as `error`.
struct Refusal(ApiError);

pub(crate) fn routes(agent: Arc<Agent>) -> Router {
    Handlers::with(agent)
        .serve(&INPUT, send_input)
        .serve(&SOCKET, websocket)
        .serve(&INPUT_SOCKET, websocket)
        .serve(&INFO, info)
        .serve(&HEALTH, health)
        .serve(&LIST_SESSIONS, sessions)
        .serve(&GET_SESSION, session)
        .serve(&MESSAGES, messages)
        .serve(&EVENTS, events)
        .serve(&CANCEL, cancel)
        .serve(&ANSWER, answer)
        .finish()
}

async fn send_input(
    State(agent): Shared,
    IdempotencyKey(key): IdempotencyKey,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    let mut options = INPUT.query(&uri)?;
    agent.check_configured()?;
    let (is_async, is_streamed) = (
        mentions(&headers, PREFER, "respond-async"),
        accepts_events(&headers),
    );
    let mut draft = input::read(&agent.intake, &headers, body).await?;
    draft.wants_changes |= options.changes;
    options.changes = draft.wants_changes;
    let turn = agent.start(draft, key, is_async || is_streamed).await?;
    if is_async {
        let started = TurnStarted {
            status: TurnStatus::Running,
            session_id: turn.session_id.to_string(),
            files: turn.files.clone(),
        };
        let applied = [(PREFERENCE_APPLIED, "respond-async")];
        return Ok((applied, coded(StatusCode::ACCEPTED, started)).into_response());
    }
    if is_streamed {
        return Ok(event_stream(&agent, turn, options, &headers)?);
    }
    let output = turn.outcome().await?.members(options);
    Ok(ok(
        Object::of(json!({"status": TurnStatus::Done})).and(output)
    ))
}

async fn websocket(State(agent): Shared, uri: Uri, upgrade: Upgrade) -> Result<Response, Refusal> {
    let options = SOCKET.query(&uri)?;
    Ok(upgrade.then(move |connection| socket::serve(agent, connection, options)))
}

async fn info(State(agent): Shared) -> Result<Response, Refusal> {
    Ok(INFO.respond(agent.info().await?))
}

async fn health(State(agent): Shared) -> Response {
    HEALTH.respond(agent.health())
}

async fn sessions(State(agent): Shared, uri: Uri) -> Result<Response, Refusal> {
    let listing = agent.sessions(LIST_SESSIONS.query(&uri)?).await?;
    let turns = listing.turns.enumerate().map(|(index, turn)| {
        let comma = Rope::from(if index > 0 { "," } else { "" });
        turn.map(|turn| comma.then(turn)).map_err(io::Error::other)
    });
    let end = match listing.next {
        Some(next) => Rope::from(r#"],"next":"#).then(Json::of(next)).then("}"),
        None => "]}".into(),
    };
    let parts = stream::iter([Ok(r#"{"code":200,"sessions":["#.into())])
        .chain(turns)
        .chain(stream::iter([Ok(end)]));
    let json = parts.map_ok(Rope::chunks).try_flatten();
    Ok((JSON, Body::from_stream(json)).into_response())
}

async fn session(State(agent): Shared, Segment(id): Segment) -> Result<Response, Refusal> {
    Ok(ok(agent.session(&id).await?))
}

async fn messages(State(agent): Shared, Segment(id): Segment) -> Result<Response, Refusal> {
    Ok(ok(agent.messages(&id).await?))
}

async fn events(
    State(agent): Shared,
    Segment(id): Segment,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let options = EVENTS.query(&uri)?;
    let turn = agent.turn_of(&id).await?;
    Ok(event_stream(&agent, turn, options, &headers)?)
}

async fn cancel(State(agent): Shared, Segment(id): Segment) -> Result<Response, Refusal> {
    Ok(CANCEL.respond(agent.cancel(&id).await?))
}

async fn answer(
    State(agent): Shared,
    Segment(id): Segment,
    body: Body,
) -> Result<Response, Refusal> {
    let read = |json: Document| {
        json.parse::<AnswerFields>()?;
        let [question, answer] = json
            .root()
            .fields(["request_id", "answer"])
            .map_err(cannot_hold)?;
        let answer = answer
            .as_ref()
            .map(Node::json)
            .transpose()
            .map_err(cannot_hold)?;
        Ok((event_number(&question).map_err(cannot_hold)?, answer.into()))
    };
    let json = input::receive(agent.intake.incoming().at_most(MB), body).await?;
    let (question, answer) = parse(json, read).await?;
    agent.turn_of(&id).await?.answer(question, answer)?;
    Ok(ANSWER.respond(Success { success: true }))
}

fn coded(status: StatusCode, answer: impl Serialize) -> Response {
    let code = status.as_u16();
    (status, axum::Json(Coded { code, answer })).into_response()
}

/// An answer of any size.
fn ok(answer: Object) -> Response {
    let json = Rope::from(Object::of(json!({"code": 200})).and(answer));
    let length = [(CONTENT_LENGTH, json.len())];
    (JSON, length, Body::from_stream(json.chunks())).into_response()
}

fn event_stream(
    agent: &Agent,
    turn: Arc<Turn>,
    options: OutputOptions,
    headers: &HeaderMap,
) -> Result<Response, ApiError> {
    let after = headers
        .get(LAST_EVENT_ID)
        .filter(|id| !id.is_empty())
        .map(|id| {
            let number = id.to_str().ok().and_then(|id| id.parse().ok());
            number.ok_or_else(|| {
                ApiError::invalid_parameter("Last-Event-ID must be an event's number")
            })
        });
    let session = utf8_percent_encode(turn.session_id.as_str(), ESCAPED).to_string();
    let watcher = turn.watch(after.transpose()?, options);
    // With this, a caller who is cut off before any event can tell its turn from a later one.
    let place = watcher.place().to_string();
    let quiet = agent.ping_interval / 2;
    let blocks = stream::unfold(watcher, move |mut watcher| async move {
        // A comment after each silence keeps proxies from ending the stream.
        let Ok(event) = timeout(quiet, watcher.next()).await else {
            return Some((Rope::from(":\n\n"), watcher));
        };
        let Event { id, json } = event?;
        let id = id.map(|id| format!("id: {id}\n")).unwrap_or_default();
        Some((Rope::from(id + "data: ").then(json).then("\n\n"), watcher))
    });
    Ok((
        [(SESSION_ID, session), (RESUME_AFTER, place)],
        [
            (CONTENT_TYPE, "text/event-stream"),
            (CACHE_CONTROL, "no-cache"),
        ],
        Body::from_stream(blocks.flat_map(Rope::chunks)),
    )
        .into_response())
}

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        self.0.with_error_key().into_response()
    }
}
