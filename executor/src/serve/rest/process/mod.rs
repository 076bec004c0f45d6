//! The routes of commands and processes.

mod events;
mod frames;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use futures_util::{StreamExt, TryStreamExt};
use http::{HeaderMap, Uri};
use serde::Serialize;
use tokio::time::timeout;
use towline_shared::api::header::accepts_events;
use towline_shared::api::process::{
    self as api, ATTACH, DELETE, EOF, GET, INPUT, LIST, OUTPUT, OneProcess, RAW_EXEC, RESIZE, RUN,
    RUN_LIVE, SIGNAL, START, Spec,
};
use towline_shared::api::{Deleted, Endpoint, Success};
use towline_shared::limits::{LINGER, MB};
use towline_shared::process::{self, MAX_FRAME};
use towline_shared::websocket::{RawUpgrade, Upgrade};
use towline_shared::{ApiError, body};

use crate::answer::{self, Value};
use crate::process::{Arriving, Caller, Printed, Processes};
use crate::request::{IdempotencyKey, Segment};
use crate::serve::Handlers;
use crate::sse;
use frames::{close_socket, open_socket};

/// A command with its `stdin`.
const MAX_EXEC_BODY: u64 = 32 * MB;

type Shared = State<Arc<Processes>>;

pub(crate) fn routes(processes: Arc<Processes>) -> Router {
    Handlers::with(processes)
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
        .serve(&INPUT, input)
        .serve(&EOF, eof)
        .serve(&RESIZE, resize)
        .finish()
}

async fn run(
    State(processes): Shared,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    let request = receive(body, MAX_EXEC_BODY, Arriving::with_stdin()).await?;
    let (request, stdin, turn) = request.parse().await?;
    if accepts_events(&headers) {
        let execution = processes.run_streamed(request, stdin, turn).await?;
        let events = events::of(execution);
        return Ok(sse::respond(events, processes.ping_interval / 2));
    }
    respond(&RUN, processes.run(request, stdin, turn).await?).await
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
    let request = receive(body, MAX_FRAME as u64, Arriving::new()).await?;
    let parse = |json: &[u8]| match json.trim_ascii() {
        [] => Ok(Spec::default()),
        json => body::parse_json(json),
    };
    let (spec, _, turn) = request.parse_with(parse).await?;
    Ok(START.respond(processes.create(spec, key, turn).await?))
}

async fn list(State(processes): Shared) -> Result<Response, ApiError> {
    let all = processes.all();
    let (processes, commands): (_, Vec<_>) = all.iter().map(|it| it.summary()).unzip();
    let commands = commands.into_iter().map(|it| ("command", Value::Json(it)));
    answer::fill(
        LIST.respond(api::Processes { processes }),
        commands.collect(),
    )
    .await
}

async fn get(State(processes): Shared, Segment(id): Segment) -> Result<Response, ApiError> {
    let (process, command) = processes.find(&id)?.summary();
    let outline = GET.respond(OneProcess { process });
    answer::fill(outline, vec![("command", Value::Json(command))]).await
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
    respond(&OUTPUT, process.read(OUTPUT.query(&uri)?).await?).await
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

async fn input(
    State(processes): Shared,
    Segment(id): Segment,
    body: Body,
) -> Result<Response, ApiError> {
    let chunks = body.into_data_stream().map_err(body::incomplete);
    processes.find(&id)?.write(chunks.boxed()).await?;
    Ok(INPUT.respond(Success { success: true }))
}

async fn eof(State(processes): Shared, Segment(id): Segment) -> Result<Response, ApiError> {
    processes.find(&id)?.close_input().await;
    Ok(EOF.respond(Success { success: true }))
}

async fn resize(
    State(processes): Shared,
    Segment(id): Segment,
    uri: Uri,
) -> Result<Response, ApiError> {
    processes.find(&id)?.resize(RESIZE.query(&uri)?)?;
    Ok(RESIZE.respond(Success { success: true }))
}

async fn receive(body: Body, limit: u64, mut request: Arriving) -> Result<Arriving, ApiError> {
    let mut chunks = body::chunks(body, limit)?;
    while let Some(chunk) = chunks.next().await {
        request.push(chunk?).await?;
    }
    Ok(request)
}

async fn respond<Q, B, A: Serialize>(
    endpoint: &Endpoint<Q, B, A>,
    printed: Printed<A>,
) -> Result<Response, ApiError> {
    let output = vec![
        ("stdout", Value::Text(printed.stdout)),
        ("stderr", Value::Text(printed.stderr)),
    ];
    answer::fill(endpoint.respond(printed.outline), output).await
}
