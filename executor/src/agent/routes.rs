//! The agent's HTTP routes.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use percent_encoding::utf8_percent_encode;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use towline_shared::limits::MB;
use towline_shared::text::ESCAPED;
use towline_shared::websocket::Upgrade;
use towline_shared::{ApiError, Reason, VERSION, body};

use super::session::{SessionId, Store};
use super::turn::{Merged, Turn, event_number};
use super::{Agent, socket};
use crate::request::{IdempotencyKey, Segment};
use crate::sse;

type Shared = State<Arc<Agent>>;

/// On these routes an error repeats its message as `error`.
struct Refusal(ApiError);

pub(crate) fn routes(agent: Arc<Agent>) -> Router {
    Router::new()
        .route("/input", post(input))
        .route("/ws", get(websocket))
        .route("/ws/input", get(websocket))
        .route("/info", get(info))
        .route("/health", get(health))
        .route("/sessions", get(sessions))
        .route("/sessions/{id}", get(session))
        .route("/sessions/{id}/events", get(events))
        .route("/sessions/{id}/cancel", post(cancel))
        .route("/sessions/{id}/answer", post(answer))
        .with_state(agent)
}

async fn input(
    State(agent): Shared,
    IdempotencyKey(key): IdempotencyKey,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    agent.check_configured()?;
    let (is_async, is_streamed) = (
        mentions(&headers, "prefer", "respond-async"),
        mentions(&headers, ACCEPT.as_str(), "text/event-stream"),
    );
    let draft = agent.intake.read_body(&headers, body).await?;
    let turn = agent.start(draft, key, is_async || is_streamed).await?;
    if is_async {
        let accepted = json!({"code": 202, "status": "running", "session_id": turn.session_id, "files": turn.files});
        return Ok((
            StatusCode::ACCEPTED,
            [("preference-applied", "respond-async")],
            Json(accepted),
        )
            .into_response());
    }
    if is_streamed {
        return Ok(event_stream(&agent, turn, &headers)?);
    }
    let (first, rest) = (
        json!({"code": 200, "status": "done"}),
        turn.outcome().await?,
    );
    Ok(Json(Merged { first, rest }).into_response())
}

async fn websocket(State(agent): Shared, upgrade: Upgrade) -> Response {
    upgrade.then(|connection| socket::serve(agent, connection))
}

async fn info(State(agent): Shared) -> Result<Json<Value>, Refusal> {
    let limits = agent.intake.limits().await?;
    let megabytes = match limits.file_size {
        size if size.is_multiple_of(MB) => json!(size / MB),
        size => json!(size as f64 / MB as f64),
    };
    Ok(Json(json!({
        "name": agent.name(),
        "version": VERSION,
        "workspace": agent.workspace,
        "accepted_inputs": {
            "text": true,
            "images": true,
            "files": {"max_file_size_mb": megabytes, "max_files_per_request": limits.files},
        },
    })))
}

async fn health(State(agent): Shared) -> Json<Value> {
    let uptime = agent.started.elapsed().as_secs();
    let tasks = towline_shared::daemon::live_tasks();
    Json(json!({"status": "healthy", "agent": agent.name(), "uptime": uptime, "tasks": tasks}))
}

/// Streamed, since each of a thousand records can hold megabytes.
async fn sessions(State(agent): Shared) -> Result<Response, Refusal> {
    let store = agent.store.clone();
    let mut files = spawn_blocking(move || store.files())
        .await
        .map_err(ApiError::from)?;
    files.truncate(agent.store.capacity());
    let records = stream::iter(files).filter_map(move |file| {
        let agent = agent.clone();
        async move {
            let (id, mut record) = spawn_blocking(move || Store::summary(&file)).await.ok()??;
            // The turn may have ended since its file was read.
            if record.last_event.is_none() {
                record = agent.load(&id).await.ok()??.latest;
            }
            Some(record.show(&id))
        }
    });
    let records = records
        .enumerate()
        .map(|(index, record)| format!("{}{record}", if index > 0 { "," } else { "" }));
    let text = |text: &str| stream::iter([text.to_owned()]);
    let json = text(r#"{"code":200,"sessions":["#)
        .chain(records)
        .chain(text("]}"));
    Ok((
        [(CONTENT_TYPE, "application/json")],
        Body::from_stream(json.map(Ok::<_, ApiError>)),
    )
        .into_response())
}

async fn session(State(agent): Shared, Segment(id): Segment) -> Result<Json<Value>, Refusal> {
    let id = parse_id(id)?;
    let session = agent.load(&id).await?.ok_or_else(|| not_found(&id))?;
    let mut record = session.latest.show(&id);
    record["code"] = 200.into();
    Ok(Json(record))
}

async fn events(
    State(agent): Shared,
    Segment(id): Segment,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    Ok(event_stream(
        &agent,
        latest_turn(&agent, id).await?,
        &headers,
    )?)
}

/// Answers once the turn is over, so that the next input finds the session free.
async fn cancel(State(agent): Shared, Segment(id): Segment) -> Result<Json<Value>, Refusal> {
    let turn = latest_turn(&agent, id).await?;
    turn.cancel.cancel();
    turn.ended().await;
    let status = agent
        .load(&turn.session_id)
        .await?
        .map(|session| session.latest.status);
    Ok(Json(
        json!({"code": 200, "session_id": turn.session_id, "status": status}),
    ))
}

async fn answer(
    State(agent): Shared,
    Segment(id): Segment,
    body: Body,
) -> Result<Json<Value>, Refusal> {
    #[derive(Deserialize)]
    struct Reply {
        answer: Value,
        #[serde(default)]
        request_id: Value,
    }

    let reply: Reply = body::parse_json(&body::read(body, MB).await?)?;
    latest_turn(&agent, id)
        .await?
        .answer(event_number(&reply.request_id), reply.answer)?;
    Ok(Json(json!({"code": 200, "success": true})))
}

fn event_stream(agent: &Agent, turn: Arc<Turn>, headers: &HeaderMap) -> Result<Response, ApiError> {
    let after = headers
        .get("last-event-id")
        .filter(|id| !id.is_empty())
        .map(|id| {
            let number = id.to_str().ok().and_then(|id| id.parse().ok());
            number.ok_or_else(|| {
                ApiError::invalid_parameter("Last-Event-ID must be an event's number")
            })
        });
    let session = utf8_percent_encode(&turn.session_id.to_string(), ESCAPED).to_string();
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
        [("x-session-id", session), ("x-resume-after", place)],
        sse::respond(events, agent.ping_interval / 2),
    )
        .into_response())
}

async fn latest_turn(agent: &Agent, id: String) -> Result<Arc<Turn>, ApiError> {
    let id = parse_id(id)?;
    agent.latest_turn(&id).await?.ok_or_else(|| not_found(&id))
}

fn parse_id(text: String) -> Result<SessionId, ApiError> {
    text.clone()
        .try_into()
        .map_err(|_| not_found(text.escape_debug()))
}

fn not_found(id: impl std::fmt::Display) -> ApiError {
    ApiError::new(Reason::SessionNotFound, format!("session not found: {id}"))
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
