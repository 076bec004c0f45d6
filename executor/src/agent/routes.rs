//! The agent's HTTP routes.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::StatusCode;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use towline_shared::limits::MB;
use towline_shared::units::show_duration;
use towline_shared::{ApiError, VERSION};

use super::{Agent, Protocol, text};

pub(crate) fn routes(agent: Arc<Agent>) -> Router {
    Router::new()
        .route(
            "/input",
            post(async |agent, body| input(agent, body).await.map_err(ApiError::with_error_key)),
        )
        .route(
            "/info",
            get(async |agent| info(agent).await.map_err(ApiError::with_error_key)),
        )
        .route("/health", get(health))
        .with_state(agent)
}

async fn input(State(agent): State<Arc<Agent>>, body: Body) -> Result<Json<Value>, ApiError> {
    let command = agent.command.clone().ok_or_else(|| {
        let message = "no agent is configured: start the executor with --agent or TOWLINE_AGENT";
        ApiError::new(StatusCode::NOT_IMPLEMENTED, "no_agent", message)
    })?;
    let draft = agent.intake.read_json(body).await?;
    // A task of its own, so that the turn goes on if the caller leaves.
    let turn = tokio::spawn(async move {
        let started = Instant::now();
        let session_id = draft
            .session_id
            .clone()
            .unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let input = draft.save().await?;
        let run = match agent.protocol {
            Protocol::Text => text::run(&command, &agent.workspace, &input),
        };
        let result = timeout(agent.turn_timeout, run).await.map_err(|_| {
            let message = format!("the turn took over {}", show_duration(agent.turn_timeout));
            ApiError::new(StatusCode::GATEWAY_TIMEOUT, "turn_timeout", message)
        })??;
        let messages = json!([
            {"role": "user", "content": input.prompt},
            {"role": "assistant", "content": result},
        ]);
        Ok(Json(json!({
            "code": 200,
            "status": "done",
            "session_id": session_id,
            "result": result,
            "duration_ms": started.elapsed().as_millis() as u64,
            "files": input.attachments,
            "session": {"session_id": session_id, "messages": messages},
        })))
    });
    turn.await?
}

async fn info(State(agent): State<Arc<Agent>>) -> Result<Json<Value>, ApiError> {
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

async fn health(State(agent): State<Arc<Agent>>) -> Json<Value> {
    let uptime = agent.started.elapsed().as_secs();
    Json(json!({"status": "healthy", "agent": agent.name(), "uptime": uptime}))
}
