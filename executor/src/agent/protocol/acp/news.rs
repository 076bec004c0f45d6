//! What a line from an ACP agent says. The schema's types would hold all of it, so they read only the
//! small parts. As in the schema, an optional field that is not valid counts as missing.
//!
//! Everything here blocks for a long line.

use std::io::{self, Write};

use agent_client_protocol_schema::v1::{self as acp, CLIENT_METHOD_NAMES as METHODS};
use serde_json::{Map, Value, json};

use super::tool_news::ToolNews;
use crate::agent::message::typed;
use crate::agent::text::{Json, MaybeNode, Node, Object, Text};
use crate::memory::Spool;

/// The members that are read of a reply that is too long to be read whole.
const MAX_MEMBERS: usize = 32;

pub(super) enum Message {
    Reply(Option<u64>, Reply),
    Call {
        session: Option<String>,
        news: Option<Box<FromAgent>>,
        /// The reply if no turn is there to hear it.
        unheard: Option<Json>,
    },
    NotRpc,
}

pub(super) struct Reply {
    pub(super) result: Value,
    pub(super) error: Option<Value>,
}

/// What an agent sends about a session.
pub(super) enum FromAgent {
    Update(Update),
    Permission {
        id: Value,
        call: ToolNews,
        options: Vec<acp::PermissionOption>,
    },
}

pub(super) enum Update {
    Words(Chunk),
    Thoughts(Chunk),
    ToolCall(ToolNews),
    ToolProgress(ToolNews),
    /// These two are their events.
    Plan(Object),
    Notice(Object),
}

/// A piece of a message, which is not empty.
pub(super) struct Chunk {
    pub(super) text: Text,
    pub(super) message_id: Option<acp::MessageId>,
    pub(super) size: u64,
    pub(super) line_breaks_at_start: u64,
    pub(super) line_breaks_at_end: u64,
}

pub(super) fn read(line: &Node) -> io::Result<Message> {
    let [id, method, params, result, error] =
        line.members_named(["id", "method", "params", "result", "error"])?;
    let id: Value = id.parse()?.unwrap_or_default();
    let Some(method) = method.string()? else {
        if id.is_null() && error.is_none() {
            return Ok(Message::NotRpc);
        }
        let result = result
            .as_ref()
            .map(abridged)
            .transpose()?
            .unwrap_or_default();
        let error = error.filter(|error| !error.is_null());
        let error = error.as_ref().map(abridged).transpose()?;
        return Ok(Message::Reply(id.as_u64(), Reply { result, error }));
    };
    let [session, update, call, options] =
        params.fields(["sessionId", "update", "toolCall", "options"])?;
    let (news, unheard) = if method == METHODS.session_update {
        let update = update.as_ref().map(read_update).transpose()?.flatten();
        (update.map(FromAgent::Update), None)
    } else if id.is_null() {
        (None, None)
    } else if method != METHODS.session_request_permission {
        (None, Some(refusal(&id, acp::Error::method_not_found())))
    } else if let Some(call) = call.as_ref().map(ToolNews::read).transpose()?.flatten()
        && let Some(options) = options.parse::<Vec<Value>>()?
    {
        let cancelled = decision(&id, acp::RequestPermissionOutcome::Cancelled);
        // An option of an unknown kind is left out.
        let options = options
            .into_iter()
            .flat_map(serde_json::from_value)
            .collect();
        (
            Some(FromAgent::Permission { id, call, options }),
            Some(cancelled),
        )
    } else {
        let error = acp::Error::invalid_params().data("expected toolCall and a list of options");
        (None, Some(refusal(&id, error)))
    };
    Ok(Message::Call {
        session: session.string()?,
        news: news.map(Box::new),
        unheard,
    })
}

pub(super) fn decision(id: &Value, outcome: acp::RequestPermissionOutcome) -> Json {
    let result = acp::RequestPermissionResponse::new(outcome);
    Json::of(json!({"jsonrpc": "2.0", "id": id, "result": result}))
}

fn refusal(id: &Value, error: acp::Error) -> Json {
    Json::of(json!({"jsonrpc": "2.0", "id": id, "error": error}))
}

/// The whole of a value, or else the start of a string, or an object's first members of those kinds.
fn abridged(value: &Node) -> io::Result<Value> {
    let short = |value: &Node| match value.parse()? {
        None => io::Result::Ok(value.string()?.map(Value::from)),
        whole => Ok(whole),
    };
    if let Some(value) = short(value)? {
        return Ok(value);
    }
    let mut members = Map::new();
    for member in value.members().take(MAX_MEMBERS) {
        let (key, value) = member?;
        members.extend(key.string()?.zip(short(&value)?));
    }
    Ok(members.into())
}

fn read_update(update: &Node) -> io::Result<Option<Update>> {
    let [kind] = update.fields(["sessionUpdate"])?;
    Ok(match kind.string()?.as_deref() {
        Some("agent_message_chunk") => Chunk::read(update)?.map(Update::Words),
        Some("agent_thought_chunk") => Chunk::read(update)?.map(Update::Thoughts),
        Some("tool_call") => ToolNews::read(update)?.map(Update::ToolCall),
        Some("tool_call_update") => ToolNews::read(update)?.map(Update::ToolProgress),
        Some("plan") => plan(update)?.map(Update::Plan),
        Some("notice") => notice(update)?.map(Update::Notice),
        _ => None,
    })
}

/// The string in a block of content, if that is text.
pub(super) fn text_of(block: &Option<Node>) -> io::Result<Option<Node>> {
    let [kind, text] = block.fields(["type", "text"])?;
    let is_text = kind.string()?.is_some_and(|kind| kind == "text");
    Ok(text.filter(|text| is_text && text.is_string()))
}

impl Chunk {
    fn read(update: &Node) -> io::Result<Option<Self>> {
        let [content, message_id] = update.fields(["content", "messageId"])?;
        let Some(text) = text_of(&content)?.text()?.filter(|text| !text.is_empty()) else {
            return Ok(None);
        };
        let (mut size, mut at_start, mut at_end) = (0, 0, 0);
        for bytes in text.read_plain() {
            let (bytes, is_break) = (bytes?, |byte: &&u8| **byte == b'\n');
            if at_start == size {
                at_start += bytes.iter().take_while(is_break).count();
            }
            let last = bytes.iter().rev().take_while(is_break).count();
            at_end = last + if last == bytes.len() { at_end } else { 0 };
            size += bytes.len();
        }
        Ok(Some(Self {
            text,
            message_id: message_id.parse()?,
            size: size as u64,
            line_breaks_at_start: at_start as u64,
            line_breaks_at_end: at_end as u64,
        }))
    }
}

fn plan(update: &Node) -> io::Result<Option<Object>> {
    let [Some(entries)] = update.members_named(["entries"])? else {
        return Ok(None);
    };
    let mut list = Spool::new();
    list.write_all(b"[")?;
    for entry in entries.items() {
        let entry = entry?;
        let [content, priority, status] = entry.fields(["content", "priority", "status"])?;
        if content.is_some_and(|content| content.is_string())
            && priority.parse::<acp::PlanEntryPriority>()?.is_some()
            && status.parse::<acp::PlanEntryStatus>()?.is_some()
        {
            list.write_all(if list.len() > 1 { b"," } else { b"" })?;
            entry.write_compact(&mut list)?;
        }
    }
    list.write_all(b"]")?;
    Ok(Some(
        typed("plan").with("entries", Json::from_raw(list.finish())),
    ))
}

fn notice(update: &Node) -> io::Result<Option<Object>> {
    let [severity, title, description] = update.fields(["severity", "title", "description"])?;
    let (Some(severity), Some(mut content)) = (severity.text()?, title.text()?) else {
        return Ok(None);
    };
    if let Some(description) = description.text()? {
        content = content.then("\n").then(description);
    }
    Ok(Some(
        typed("notice")
            .with("severity", severity)
            .with("content", content),
    ))
}
