//! The routes of commands and processes.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use towline_shared::limits::MB;
use towline_shared::process::{MAX_FRAME, Spec};
use towline_shared::websocket::{RawUpgrade, Upgrade};
use towline_shared::{ApiError, Query, body};

use super::attach::Reader;
use super::controls::parse_signal;
use super::table::Process;
use super::{Caller, Processes, exec, live, peer};
use crate::request::{IdempotencyKey, Segment};

/// A command with its `stdin`.
const MAX_EXEC_BODY: u64 = 32 * MB;

/// How long a deletion waits for its kill to take effect.
const KILL_WAIT: Duration = Duration::from_secs(5);

type Shared = State<Arc<Processes>>;
type Answer = Result<Json<Value>, ApiError>;

pub(crate) fn routes(processes: Processes) -> Router {
    Router::new()
        .route("/exec", post(run).get(run_live))
        .route("/raw/exec", get(run_raw))
        .route("/processes", post(create).get(list))
        .route("/processes/{id}", get(show).delete(delete))
        .route("/processes/{id}/output", get(output))
        .route("/processes/{id}/attach", get(attach))
        .route("/processes/{id}/signal", post(signal))
        .with_state(Arc::new(processes))
}

async fn run(State(processes): Shared, body: Body) -> Result<Response, ApiError> {
    let request = body::parse_json(&body::read(body, MAX_EXEC_BODY).await?)?;
    let answer = exec::run(&processes, request).await?;
    Ok(spawn_blocking(|| Json(answer).into_response()).await?)
}

async fn run_live(State(processes): Shared, upgrade: Upgrade) -> Response {
    upgrade.then(|connection| async move {
        let peer = peer::on_websocket(connection).await;
        live::serve(&processes, Caller::Api, peer).await
    })
}

/// A frontend that does not say `ssh=true` does not know the `status` message.
async fn run_raw(
    State(processes): Shared,
    query: Query,
    upgrade: RawUpgrade,
) -> Result<Response, ApiError> {
    let caller = match query.parse("ssh")? {
        Some(true) => Caller::Ssh,
        _ => Caller::Api,
    };
    Ok(upgrade.then(move |connection| async move {
        live::serve(&processes, caller, peer::on_raw(connection)).await
    }))
}

async fn create(
    State(processes): Shared,
    IdempotencyKey(key): IdempotencyKey,
    body: Body,
) -> Answer {
    let spec = match body::read(body, MAX_FRAME as u64).await?.trim_ascii() {
        [] => Spec::default(),
        json => body::parse_json(json)?,
    };
    // In a task of its own, so that a process that has started is always listed.
    let process = tokio::spawn(processes.create(spec, key)).await??;
    Ok(Json(json!({"code": 200, "process_id": process.id})))
}

async fn list(State(processes): Shared) -> Json<Value> {
    let all: Vec<_> = processes
        .table
        .all()
        .iter()
        .map(|process| process.show())
        .collect();
    Json(json!({"code": 200, "processes": all}))
}

async fn show(State(processes): Shared, Segment(id): Segment) -> Answer {
    Ok(Json(
        json!({"code": 200, "process": processes.table.find(&id)?.show()}),
    ))
}

async fn delete(State(processes): Shared, Segment(id): Segment) -> Answer {
    let process = processes.table.find(&id)?;
    process.controls.signal(Signal::SIGKILL);
    processes.table.forget(&id);
    let _ = timeout(
        KILL_WAIT,
        process.log.subscribe().wait_for(|log| log.exit.is_some()),
    )
    .await;
    Ok(Json(json!({"code": 200, "status": "deleted"})))
}

async fn output(State(processes): Shared, Segment(id): Segment, query: Query) -> Answer {
    let process = processes.table.find(&id)?;
    let after = position(&process, &query)?;
    let wait = Duration::try_from_secs_f64(query.parse("wait")?.unwrap_or(0.0));
    let wait = wait
        .map_err(|_| ApiError::invalid_parameter("invalid wait: expected a number of seconds"))?;
    process
        .readers
        .send_if_modified(|readers| !std::mem::replace(&mut readers.has_been_read, true));
    let mut log = process.log.subscribe();
    let _ = timeout(
        wait,
        log.wait_for(|log| log.exit.is_some() || log.page(after).next > after),
    )
    .await;
    let mut page = json!(log.borrow().page(after));
    page["code"] = 200.into();
    Ok(Json(page))
}

async fn attach(
    State(processes): Shared,
    Segment(id): Segment,
    query: Query,
    upgrade: Upgrade,
) -> Result<Response, ApiError> {
    let process = processes.table.find(&id)?;
    let wants_output = query.get("output").is_none() || query.flag("output")?;
    let position = wants_output.then_some(position(&process, &query)?);
    let reader = Reader::new(process.clone(), position);
    Ok(upgrade.then(|connection| async move {
        reader
            .serve(
                peer::on_websocket(connection).await,
                processes.ping_interval,
            )
            .await
    }))
}

async fn signal(State(processes): Shared, Segment(id): Segment, query: Query) -> Answer {
    let signal = parse_signal(query.get("signal").unwrap_or("TERM"))?;
    processes.table.find(&id)?.controls.signal(signal);
    Ok(Json(json!({"code": 200, "success": true})))
}

/// `after`: the bytes of output that the caller already has.
fn position(process: &Process, query: &Query) -> Result<u64, ApiError> {
    let (after, end) = (query.parse("after")?.unwrap_or(0), process.log.borrow().end);
    match after <= end {
        true => Ok(after),
        false => Err(ApiError::invalid_parameter(format!(
            "invalid after: the output has only {end} bytes"
        ))),
    }
}
