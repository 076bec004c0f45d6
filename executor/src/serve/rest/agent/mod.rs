//! The agent's HTTP routes.

mod conversation;
mod input;
mod metered;
mod socket;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use percent_encoding::utf8_percent_encode;
use serde::Serialize;
use towline_shared::api::agent::{
    ANSWER, CANCEL, EVENTS, GET_SESSION, HEALTH, INFO, INPUT, INPUT_SOCKET, LIST_SESSIONS, SOCKET,
    Sessions, TurnDone, TurnStarted, TurnStatus,
};
use towline_shared::api::header::{
    LAST_EVENT_ID, PREFER, PREFERENCE_APPLIED, RESUME_AFTER, SESSION_ID,
};
use towline_shared::api::{Coded, Success};
use towline_shared::limits::MB;
use towline_shared::text::ESCAPED;
use towline_shared::websocket::Upgrade;
use towline_shared::{ApiError, body};

use super::Serve;
use crate::agent::{Agent, Turn};
use crate::request::{IdempotencyKey, Segment};
use crate::sse;

type Shared = State<Arc<Agent>>;

/// On these routes an error repeats its message as `error`.
struct Refusal(ApiError);

pub(crate) fn routes(agent: Arc<Agent>) -> Router {
    Router::new()
        .serve(&INPUT, send_input)
        .serve(&SOCKET, websocket)
        .serve(&INPUT_SOCKET, websocket)
        .serve(&INFO, info)
        .serve(&HEALTH, health)
        .serve(&LIST_SESSIONS, sessions)
        .serve(&GET_SESSION, session)
        .serve(&EVENTS, events)
        .serve(&CANCEL, cancel)
        .serve(&ANSWER, answer)
        .with_state(agent)
}

async fn send_input(
    State(agent): Shared,
    IdempotencyKey(key): IdempotencyKey,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    agent.check_configured()?;
    let (is_async, is_streamed) = (
        mentions(&headers, PREFER, "respond-async"),
        mentions(&headers, ACCEPT.as_str(), "text/event-stream"),
    );
    let draft = input::read(&agent.intake, &headers, body).await?;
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
        return Ok(event_stream(&agent, turn, &headers)?);
    }
    // Borrowed, since a history can hold megabytes and the turn keeps it for other callers.
    let (status, output) = (TurnStatus::Done, &*turn.outcome().await?);
    Ok(coded(StatusCode::OK, TurnDone { status, output }))
}

async fn websocket(State(agent): Shared, upgrade: Upgrade) -> Response {
    upgrade.then(|connection| socket::serve(agent, connection))
}

async fn info(State(agent): Shared) -> Result<Response, Refusal> {
    Ok(INFO.respond(agent.info().await?))
}

async fn health(State(agent): Shared) -> Response {
    HEALTH.respond(agent.health())
}

/// The turns are streamed into the place of an empty answer's list.
async fn sessions(State(agent): Shared) -> Result<Response, Refusal> {
    let (code, answer) = (
        StatusCode::OK.as_u16(),
        Sessions {
            sessions: Vec::new(),
        },
    );
    let mut start = serde_json::to_vec(&Coded { code, answer }).map_err(ApiError::internal)?;
    let end = start.split_off(start.len() - "]}".len());
    let turns = agent.sessions().await?.enumerate().map(|(index, turn)| {
        let mut json = Vec::from_iter((index > 0).then_some(b','));
        serde_json::to_writer(&mut json, &turn).map(|()| json)
    });
    let json = stream::iter([Ok(start)])
        .chain(turns)
        .chain(stream::iter([Ok(end)]));
    Ok((
        [(CONTENT_TYPE, "application/json")],
        Body::from_stream(json),
    )
        .into_response())
}

async fn session(State(agent): Shared, Segment(id): Segment) -> Result<Response, Refusal> {
    Ok(GET_SESSION.respond(agent.session(&id).await?))
}

async fn events(
    State(agent): Shared,
    Segment(id): Segment,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    Ok(event_stream(&agent, agent.turn_of(&id).await?, &headers)?)
}

async fn cancel(State(agent): Shared, Segment(id): Segment) -> Result<Response, Refusal> {
    Ok(CANCEL.respond(agent.cancel(&id).await?))
}

async fn answer(
    State(agent): Shared,
    Segment(id): Segment,
    body: Body,
) -> Result<Response, Refusal> {
    let reply = body::parse_json(&body::read(body, MB).await?)?;
    agent.answer(&id, reply).await?;
    Ok(ANSWER.respond(Success { success: true }))
}

fn coded(status: StatusCode, answer: impl Serialize) -> Response {
    let code = status.as_u16();
    (status, Json(Coded { code, answer })).into_response()
}

fn event_stream(agent: &Agent, turn: Arc<Turn>, headers: &HeaderMap) -> Result<Response, ApiError> {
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
    let watcher = turn.watch(after.transpose()?);
    // With this, a caller who is cut off before any event can tell its turn from a later one.
    let place = watcher.place().to_string();
    let events = stream::unfold(watcher, async |mut watcher| {
        let event = watcher.next().await?;
        let numbered = event
            .id
            .map_or_else(Event::default, |id| Event::default().id(id.to_string()));
        Some((numbered.data(&*event.json), watcher))
    });
    Ok((
        [(SESSION_ID, session), (RESUME_AFTER, place)],
        sse::respond(events, agent.ping_interval / 2),
    )
        .into_response())
}

fn mentions(headers: &HeaderMap, name: &str, word: &str) -> bool {
    let lists = headers
        .get_all(name)
        .into_iter()
        .filter_map(|value| value.to_str().ok());
    lists
        .flat_map(|list| list.split([',', ';']))
        .any(|item| item.trim().eq_ignore_ascii_case(word))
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
