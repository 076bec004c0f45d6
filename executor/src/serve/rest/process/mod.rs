//! The routes of commands and processes.

mod frames;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use http::Uri;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use towline_shared::api::process::{
    self as api, ATTACH, DELETE, GET, LIST, OUTPUT, OneProcess, RAW_EXEC, RUN, RUN_LIVE, SIGNAL,
    START, Spec,
};
use towline_shared::api::{Deleted, Success};
use towline_shared::limits::{LINGER, MB};
use towline_shared::process::{self, MAX_FRAME};
use towline_shared::websocket::{RawUpgrade, Upgrade};
use towline_shared::{ApiError, body};

use super::Serve;
use crate::process::{Caller, Processes};
use crate::request::{IdempotencyKey, Segment};
use frames::{close_socket, open_socket};

/// A command with its `stdin`.
const MAX_EXEC_BODY: u64 = 32 * MB;

type Shared = State<Arc<Processes>>;

pub(crate) fn routes(processes: Processes) -> Router {
    Router::new()
        .serve(&RUN, run)
        .serve(&RUN_LIVE, run_live)
        .serve(&RAW_EXEC, run_raw)
        .serve(&START, start)
        .serve(&LIST, list)
        .serve(&GET, get)
        .serve(&DELETE, delete)
        .serve(&OUTPUT, output)
        .serve(&ATTACH, attach)
        .serve(&SIGNAL, signal)
        .with_state(Arc::new(processes))
}

async fn run(State(processes): Shared, body: Body) -> Result<Response, ApiError> {
    let request = body::parse_json(&body::read(body, MAX_EXEC_BODY).await?)?;
    let finished = processes.run(request).await?;
    Ok(spawn_blocking(|| RUN.respond(finished)).await?)
}

async fn run_live(State(processes): Shared, upgrade: Upgrade) -> Response {
    upgrade.then(|connection| async move {
        let (mut outlet, mut inlet) = open_socket(connection).await;
        let outcome = processes
            .run_live(Caller::Api, &mut outlet, &mut inlet)
            .await;
        close_socket(outlet, inlet, outcome).await;
    })
}

async fn run_raw(
    State(processes): Shared,
    uri: Uri,
    upgrade: RawUpgrade,
) -> Result<Response, ApiError> {
    let caller = match RAW_EXEC.query(&uri)?.ssh {
        true => Caller::Ssh,
        false => Caller::Api,
    };
    Ok(upgrade.then(move |connection| async move {
        let (mut outlet, mut inlet) = process::split(connection);
        if let Err(error) = processes.run_live(caller, &mut outlet, &mut inlet).await {
            let _ = timeout(LINGER, outlet.send(error.into())).await;
        }
    }))
}

async fn start(
    State(processes): Shared,
    IdempotencyKey(key): IdempotencyKey,
    body: Body,
) -> Result<Response, ApiError> {
    let spec = match body::read(body, MAX_FRAME as u64).await?.trim_ascii() {
        [] => Spec::default(),
        json => body::parse_json(json)?,
    };
    Ok(START.respond(processes.create(spec, key).await?))
}

async fn list(State(processes): Shared) -> Response {
    let processes = processes.list();
    LIST.respond(api::Processes { processes })
}

async fn get(State(processes): Shared, Segment(id): Segment) -> Result<Response, ApiError> {
    let process = processes.find(&id)?.summary();
    Ok(GET.respond(OneProcess { process }))
}

async fn delete(State(processes): Shared, Segment(id): Segment) -> Result<Response, ApiError> {
    processes.delete(&id).await?;
    Ok(DELETE.respond(Deleted::default()))
}

async fn output(
    State(processes): Shared,
    Segment(id): Segment,
    uri: Uri,
) -> Result<Response, ApiError> {
    let process = processes.find(&id)?;
    Ok(OUTPUT.respond(process.read(OUTPUT.query(&uri)?).await?))
}

async fn attach(
    State(processes): Shared,
    Segment(id): Segment,
    uri: Uri,
    upgrade: Upgrade,
) -> Result<Response, ApiError> {
    let reader = processes.find(&id)?.attach(ATTACH.query(&uri)?)?;
    Ok(upgrade.then(|connection| async move {
        let (mut outlet, mut inlet) = open_socket(connection).await;
        let outcome = reader
            .serve(&mut outlet, &mut inlet, processes.ping_interval)
            .await;
        close_socket(outlet, inlet, outcome).await;
    }))
}

async fn signal(
    State(processes): Shared,
    Segment(id): Segment,
    uri: Uri,
) -> Result<Response, ApiError> {
    processes.signal(&id, SIGNAL.query(&uri)?).await?;
    Ok(SIGNAL.respond(Success { success: true }))
}
