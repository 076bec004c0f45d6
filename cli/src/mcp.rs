//! `mcp`: MCP between standard input and output and the frontend's routes for it.
//!
//! Each line of input is one HTTP request, and they run at the same time. The frontend has the tools.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::io::{self, BufRead};
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use serde_json::{Value, json};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;
use towline_shared::InstanceId;
use towline_shared::api::mcp::{self, Message};
use towline_shared::text::strip_bom;

use crate::client::{Call, Client, Events, Refusal, header, read_json};
use crate::options::Options;
use crate::output;
use crate::server::Server;

/// Where a request of revision 2026-07-28 or later names that.
const REVISION: &str = "io.modelcontextprotocol/protocolVersion";

/// JSON-RPC's codes.
const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const INTERNAL_ERROR: i32 = -32603;

/// The lines that are read ahead, so that a client may write some before it reads.
const READ_AHEAD: usize = 64;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The instance's name or ID. Without it, each call names one, and there are tools to create them
    name: Option<String>,
}

struct Bridge<'a> {
    name: Option<String>,
    options: &'a Options,
    /// Looked for at each request until it is found, so that the client is told why it is not.
    target: tokio::sync::OnceCell<(Client, Option<InstanceId>)>,
    /// The revision that `initialize` agreed, for a client that has that request.
    revision: OnceCell<String>,
}

impl Arguments {
    pub(crate) async fn run(self, options: &Options) -> anyhow::Result<ExitCode> {
        let bridge = &Bridge {
            name: self.name,
            options,
            target: tokio::sync::OnceCell::new(),
            revision: OnceCell::new(),
        };
        if let Err(error) = bridge.target().await {
            output::failure(&error);
        }
        let (mut lines, mut has_input) = (input_lines(), true);
        let (mut running, mut by_id) = (FuturesUnordered::new(), HashMap::<_, AbortHandle>::new());
        while has_input || !running.is_empty() {
            let line = tokio::select! {
                line = lines.recv(), if has_input => line,
                Some(ended) = running.next() => {
                    if let Ok((id, written)) = ended {
                        by_id.remove(&id);
                        written?;
                    }
                    continue;
                }
                () = reader_has_left(), if !has_input => break,
            };
            let Some(line) = line else {
                has_input = false;
                continue;
            };
            let Some(message) = parse(&line.context("cannot read standard input")?)? else {
                continue;
            };
            // Closing the request's connection cancels it, at whichever node has it.
            if message["method"] == mcp::CANCELLED {
                let withdrawn = by_id.remove(&message["params"]["requestId"]);
                withdrawn.iter().for_each(AbortHandle::abort);
                continue;
            }
            let id = message["id"].clone();
            let (work, handle) =
                abortable(async move { (message["id"].clone(), bridge.relay(&message).await) });
            by_id.insert(id, handle);
            running.push(work);
        }
        Ok(match bridge.target.initialized() {
            true => ExitCode::SUCCESS,
            false => ExitCode::FAILURE,
        })
    }
}

impl Bridge<'_> {
    async fn target(&self) -> anyhow::Result<&(Client, Option<InstanceId>)> {
        let find = async || {
            let client = Client::new(Server::choose(self.options)?)?;
            let id = match &self.name {
                Some(name) => Some(client.instance(name).await?.id),
                None => None,
            };
            Ok((client, id))
        };
        self.target.get_or_try_init(find).await
    }

    /// Sends one message, and prints what comes of it. Only a failure to print is an error.
    async fn relay(&self, message: &Value) -> io::Result<()> {
        let id = &message["id"];
        match self.exchange(message).await {
            Ok(None) => Ok(()),
            Ok(Some(mut answer)) => {
                if message["method"] == "initialize"
                    && let Some(revision) = answer["result"]["protocolVersion"].as_str()
                {
                    let _ = self.revision.set(revision.to_owned());
                }
                // The frontend cannot tell the ID of a message that it cannot parse.
                answer["id"] = id.clone();
                output::json(&answer)
            }
            Err(error) if id.is_null() => {
                output::failure(&error);
                Ok(())
            }
            Err(error) => {
                let advice = error.downcast_ref().and_then(Refusal::advice);
                let advice = advice.map(|it| format!(". {it}")).unwrap_or_default();
                print_error(id, INTERNAL_ERROR, &format!("{error:#}{advice}"))
            }
        }
    }

    /// Prints any notifications, and returns the answer if the message is a request.
    async fn exchange(&self, message: &Value) -> anyhow::Result<Option<Value>> {
        let response = self.request(message).await?.send_json_rpc().await?;
        let response = match response {
            _ if message["id"].is_null() => return Ok(None),
            Ok(response) => response,
            Err(error) => return Ok(Some(error)),
        };
        let kind = header(&response, CONTENT_TYPE.as_str()).unwrap_or_default();
        if !kind.starts_with("text/event-stream") {
            return read_json(response).await.map(Some);
        }
        let mut events = Events::new(response);
        loop {
            match events.next().await? {
                event if !event.is_object() => return Err(anyhow!("the answer is not MCP's")),
                event if event["method"].is_null() => return Ok(Some(event)),
                notification => output::json(&notification)?,
            }
        }
    }

    async fn request(&self, message: &Value) -> anyhow::Result<Call<(), Message, Message>> {
        let mut call = match self.target().await? {
            (client, Some(id)) => client.call_at(mcp::OF_INSTANCE, &[&id.to_string()]),
            (client, None) => client.call(mcp::OF_TENANT),
        };
        let params = &message["params"];
        let agreed = self.revision.get().map(String::as_str);
        let agreed = agreed.filter(|_| message["method"] != "initialize");
        let revision = params["_meta"][REVISION].as_str().or(agreed);
        let name = params["name"].as_str().or(params["uri"].as_str());
        for (header, value) in [
            (mcp::PROTOCOL_VERSION, revision),
            (mcp::METHOD, message["method"].as_str()),
            (mcp::NAME, name),
        ] {
            if let Some(value) = value {
                call = call.header(header, in_header(value));
            }
        }
        Ok(call
            .header(ACCEPT, "application/json, text/event-stream")
            .header(CONTENT_TYPE, "application/json")
            .body(message.to_string().into()))
    }
}

/// `None` for a blank line, and for one that has been answered with an error.
fn parse(line: &[u8]) -> io::Result<Option<Value>> {
    let (code, cause) = match strip_bom(line).trim_ascii() {
        [] => return Ok(None),
        json => match serde_json::from_slice::<Value>(json) {
            Ok(message) if message.is_object() => return Ok(Some(message)),
            Ok(_) => (INVALID_REQUEST, "a message must be one object".to_owned()),
            Err(cause) => (PARSE_ERROR, format!("a line is not JSON: {cause}")),
        },
    };
    print_error(&Value::Null, code, &cause).map(|()| None)
}

/// MCP's encoding for text that a header cannot hold.
fn in_header(text: &str) -> String {
    match text.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => text.to_owned(),
        false => format!("=?base64?{}?=", STANDARD.encode(text)),
    }
}

fn print_error(id: &Value, code: i32, message: &str) -> io::Result<()> {
    output::json(&json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}))
}

fn input_lines() -> mpsc::Receiver<io::Result<Vec<u8>>> {
    let (sender, lines) = mpsc::channel(READ_AHEAD);
    std::thread::spawn(move || {
        let mut lines = io::stdin().lock().split(b'\n');
        lines.try_for_each(|line| sender.blocking_send(line))
    });
    lines
}

/// After the end of input, calls are finished for a script that waits for them, but not for a client
/// that has died.
#[allow(unsafe_code, reason = "tokio watches a descriptor in no other way")]
async fn reader_has_left() {
    let interest = Interest::WRITABLE | Interest::ERROR;
    // SAFETY: the command never closes or replaces its standard output.
    let output = unsafe { AsyncFd::register_with_interest(io::stdout(), interest) };
    // A file cannot be watched, and has no reader to lose.
    if let Ok(output) = output {
        while let Ok(mut event) = output.ready(interest).await {
            if event.ready().is_error() || event.ready().is_write_closed() {
                return;
            }
            event.clear_ready();
        }
    }
    std::future::pending().await
}
