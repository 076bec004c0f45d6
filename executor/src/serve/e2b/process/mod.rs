//! E2B's `process.Process` service, on the table of processes. It sees those that it has started.

mod events;
mod messages;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use futures_util::{StreamExt, TryStreamExt};
use nix::sys::signal::Signal;
use serde_json::json;
use towline_shared::ApiError;
use towline_shared::api::e2b::PROCESS;
use towline_shared::api::process::{Command, Pty, Resize, Spec};
use towline_shared::limits::MB;

use super::connect::{Call, Code, Error};
use crate::answer::{self, Value};
use crate::memory::{Spool, Spooled};
use crate::process::{Arriving, Caller, Label, Process, Processes, Reader};
use crate::serve::Handlers;
use messages::{Input, Request, Selector, Start};

/// A command, or input in base64.
const MAX_MESSAGE: u64 = 32 * MB;

const MAX_TAG: usize = 1024;

/// How long after a process's end `Connect` still gives its exit.
const REMEMBERED: Duration = Duration::from_secs(30);

/// The fields of an [`Input`].
const INPUT_NAMES: &[&str] = &["stdin", "pty"];

pub(crate) fn routes(processes: Arc<Processes>) -> Router {
    Handlers::with(processes).serve(&PROCESS, serve).finish()
}

async fn serve(State(processes): State<Arc<Processes>>, mut call: Call) -> Response {
    let outcome = dispatch(&processes, &mut call).await;
    call.answer(outcome)
}

async fn dispatch(processes: &Arc<Processes>, call: &mut Call) -> Result<Response, Error> {
    let method = call.method.clone();
    call.expect_stream(matches!(&*method, "Start" | "Connect" | "StreamInput"))?;
    match &*method {
        "Start" => {
            let reader = start(processes, call).await?;
            return Ok(follow(processes, call, reader));
        }
        "Connect" => {
            let Request { process, .. } = call.message().await?;
            let reader = find(processes, &process, REMEMBERED)?.follow();
            return Ok(follow(processes, call, reader));
        }
        "List" => {
            call.message::<Request>().await?;
            return list(processes, call).await;
        }
        "SendInput" => {
            let message = receive(call, Arriving::with_input(INPUT_NAMES, 2)).await?;
            let (request, base64, _): (Request, _, _) = only(call, message).await?.parse().await?;
            let process = running(processes, &request.process)?;
            write(&process, request.input, base64).await?;
        }
        "StreamInput" => stream_input(processes, call).await?,
        "CloseStdin" => {
            let Request { process, .. } = call.message().await?;
            let process = running(processes, &process)?;
            if process.has_terminal {
                let message = "a terminal's input cannot be closed; send it Ctrl-D (0x04)";
                return Err(Error::new(Code::FailedPrecondition, message));
            }
            process.close_input().await;
        }
        "SendSignal" => {
            let request: Request = call.message().await?;
            let signal = match (request.signal.as_str(), request.signal.as_u64()) {
                (Some("SIGNAL_SIGKILL"), _) | (_, Some(9)) => Signal::SIGKILL,
                (Some("SIGNAL_SIGTERM"), _) | (_, Some(15)) => Signal::SIGTERM,
                _ => {
                    return Err(Error::invalid(
                        "signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM",
                    ));
                }
            };
            running(processes, &request.process)?.dismiss(signal).await;
        }
        "Update" => {
            let Request { process, pty, .. } = call.message().await?;
            let process = running(processes, &process)?;
            if let Some(pty) = pty {
                let (cols, rows) = (pty.size.cols, pty.size.rows);
                process.resize(Resize { cols, rows })?;
            }
        }
        _ => return Err(call.unknown_method()),
    }
    Ok(call.reply(&json!({})))
}

async fn start(processes: &Arc<Processes>, call: &mut Call) -> Result<Reader, Error> {
    let message = receive(call, Arriving::new()).await?;
    let (request, _, turn): (Start, _, _) = only(call, message).await?.parse().await?;
    let (process, tag) = (request.process, request.tag);
    if process.cmd.is_empty() {
        return Err(Error::invalid("process.cmd is missing"));
    }
    if tag.as_ref().is_some_and(|tag| tag.len() > MAX_TAG) {
        return Err(Error::invalid(format!("tag is over {MAX_TAG} bytes")));
    }
    let json = serde_json::to_vec(&process).map_err(ApiError::internal)?;
    let config = Spooled::of(json.into()).await?;
    let words = [process.cmd].into_iter().chain(process.args);
    let mut env = process.envs;
    for (name, value) in [
        ("E2B_SANDBOX", Some("true")),
        ("E2B_SANDBOX_ID", call.sandbox.sandbox_id.as_deref()),
        ("E2B_TEMPLATE_ID", call.sandbox.template_id.as_deref()),
    ] {
        let value = value.unwrap_or_default().to_owned();
        env.entry(name.to_owned()).or_insert(value);
    }
    let spec = Spec {
        command: Some(Command::Arguments(words.collect())),
        cwd: process.cwd,
        env,
        pty: request.pty.map(|pty| Pty {
            cols: pty.size.cols,
            rows: pty.size.rows,
            modes: Vec::new(),
        }),
        login: false,
        timeout: call.timeout.map(|timeout| timeout.as_secs_f64()),
        user: call.user.clone(),
    };
    let has_input = request.stdin.unwrap_or(true);
    let (caller, label) = (Caller::E2b { has_input }, Label { tag, config });
    let created = processes.clone().create_labelled(spec, caller, label, turn);
    Ok(created.await?)
}

fn follow(processes: &Processes, call: &Call, reader: Reader) -> Response {
    let keepalive = json!({"event": {"keepalive": {}}});
    call.stream(events::of(reader), &keepalive, processes.ping_interval / 2)
}

async fn list(processes: &Processes, call: &mut Call) -> Result<Response, Error> {
    let (mut listed, mut configs) = (Vec::new(), Vec::new());
    for process in processes.all() {
        if let (Some(label), None) = (&process.label, process.since_end()) {
            let mut entry = json!({"pid": process.pid(), "config": null});
            if let Some(tag) = &label.tag {
                entry["tag"] = tag.as_str().into();
            }
            listed.push(entry);
            configs.push(("config", Value::Json(label.config.clone())));
        }
    }
    let outline = call.reply(&json!({"processes": listed}));
    Ok(answer::fill(outline, configs).await?)
}

async fn stream_input(processes: &Processes, call: &mut Call) -> Result<(), Error> {
    let mut process = None;
    while let Some(message) = receive(call, Arriving::with_input(INPUT_NAMES, 3)).await? {
        let (request, base64, _): (Request, _, _) = message.parse().await?;
        if let Some(start) = request.start {
            process = Some(running(processes, &start.process)?);
        }
        if let Some(data) = request.data {
            let process = process.as_deref();
            let process = process.ok_or_else(|| Error::invalid("data came before start"))?;
            write(process, data.input, base64).await?;
        }
    }
    Ok(())
}

async fn write(process: &Process, input: Input, base64: Spooled) -> Result<(), Error> {
    let is_for_terminal = match (input.stdin, input.pty) {
        (Some(_), None) => false,
        (None, Some(_)) => true,
        _ => return Err(Error::invalid("input must have either stdin or pty")),
    };
    if is_for_terminal != process.has_terminal {
        let message = match is_for_terminal {
            true => "the process has no terminal; send its input as stdin",
            false => "the process has a terminal; send its input as pty",
        };
        return Err(Error::new(Code::FailedPrecondition, message));
    }
    let chunks = messages::decode(base64).await?.chunks();
    Ok(process
        .write(chunks.map_err(Spool::failure).boxed())
        .await?)
}

fn running(processes: &Processes, selector: &Selector) -> Result<Arc<Process>, Error> {
    find(processes, selector, Duration::ZERO)
}

/// One that is running, or else the one that ended last, if that was `within` this time.
fn find(
    processes: &Processes,
    selector: &Selector,
    within: Duration,
) -> Result<Arc<Process>, Error> {
    let name = match (selector.pid, &selector.tag) {
        (Some(pid), None) => format!("pid {pid}"),
        (None, Some(tag)) => format!("tag {tag:?}"),
        _ => return Err(Error::invalid("process must have either pid or tag")),
    };
    let is_meant = |process: &Arc<Process>| {
        let is_named = process
            .label
            .as_ref()
            .is_some_and(|label| match selector.pid {
                Some(pid) => pid == process.pid(),
                None => label.tag == selector.tag,
            });
        is_named && process.since_end().is_none_or(|time| time < within)
    };
    let meant = processes.all().into_iter().filter(is_meant);
    meant
        .min_by_key(|process| process.since_end())
        .ok_or_else(|| Error::new(Code::NotFound, format!("no process with {name} is running")))
}

/// The call's next message, which may be long.
async fn receive(call: &mut Call, mut message: Arriving) -> Result<Option<Arriving>, Error> {
    if !call.begin_message(MAX_MESSAGE).await? {
        return Ok(None);
    }
    while let Some(piece) = call.piece().await? {
        message.push(piece).await?;
    }
    Ok(Some(message))
}

async fn only(call: &mut Call, message: Option<Arriving>) -> Result<Arriving, Error> {
    call.expect_end().await?;
    message.ok_or_else(|| Error::invalid("the request has no message"))
}
