//! What one update says of a tool call. Everything here blocks for a long line.

use std::hash::{DefaultHasher, Hasher};
use std::io;

use agent_client_protocol_schema::v1::{ToolCallId, ToolCallStatus, ToolKind};

use super::diff;
use super::news::text_of;
use crate::agent::text::{Json, MaybeNode, Node, Rope, Text, TextSpool};

pub(super) struct ToolNews {
    pub(super) id: ToolCallId,
    pub(super) kind: Option<ToolKind>,
    pub(super) status: Option<ToolCallStatus>,
    pub(super) title: Option<Marked<Text>>,
    pub(super) args: Option<Marked<Args>>,
    pub(super) content: Option<Content>,
    pub(super) raw_output: Option<RawOutput>,
    /// Codex streams a command's output in the updates' metadata.
    pub(super) printed: Text,
    pub(super) exit_code: Option<i64>,
}

/// A value with a hash, by which a change is noticed without reading it again.
#[derive(Default)]
pub(super) struct Marked<T> {
    pub(super) value: T,
    pub(super) mark: u64,
}

pub(super) struct Args {
    pub(super) json: Json,
    pub(super) is_empty: bool,
    pub(super) command: Option<Text>,
}

pub(super) struct Content {
    pub(super) is_empty: bool,
    pub(super) text: Marked<Text>,
    pub(super) diff: Marked<Text>,
}

#[derive(Default)]
pub(super) struct RawOutput {
    pub(super) text: Text,
    pub(super) is_string: bool,
}

impl ToolNews {
    pub(super) fn read(update: &Node) -> io::Result<Option<Self>> {
        let [id, kind, status, title, args, content, output, meta] = update.fields([
            "toolCallId",
            "kind",
            "status",
            "title",
            "rawInput",
            "content",
            "rawOutput",
            "_meta",
        ])?;
        let Some(id) = id.parse()? else {
            return Ok(None);
        };
        let [whole, delta, exit] =
            meta.fields(["terminal_output", "terminal_output_delta", "terminal_exit"])?;
        let data = |output: Option<Node>| output.fields(["data"])?[0].text();
        let printed = data(whole)?.unwrap_or_default();
        let raw_output = |output: Node| {
            let is_string = output.is_string();
            output.as_text().map(|text| RawOutput { text, is_string })
        };
        let content = content.filter(Node::is_array);
        Ok(Some(Self {
            id,
            kind: kind.parse()?,
            status: status.parse()?,
            title: title.text()?.map(Marked::text).transpose()?,
            args: args.as_ref().map(Args::read).transpose()?,
            content: content.as_ref().map(Content::read).transpose()?,
            raw_output: output.map(raw_output).transpose()?,
            printed: printed.then(data(delta)?.unwrap_or_default()),
            exit_code: exit.fields(["exit_code"])?[0].parse()?,
        }))
    }
}

impl Marked<Text> {
    fn text(value: Text) -> io::Result<Self> {
        mark(value.escaped()).map(|mark| Self { value, mark })
    }
}

/// No arguments.
impl Default for Args {
    fn default() -> Self {
        Self {
            json: Json::from_raw("{}"),
            is_empty: true,
            command: None,
        }
    }
}

impl Args {
    fn read(args: &Node) -> io::Result<Marked<Self>> {
        if args.is_object() && args.members().next().is_none() {
            return Ok(Marked::default());
        }
        let json = args.json()?;
        Ok(Marked {
            mark: mark(json.rope())?,
            value: Self {
                json,
                is_empty: false,
                command: args.fields(["command"])?[0].text()?,
            },
        })
    }
}

impl Content {
    fn read(items: &Node) -> io::Result<Self> {
        let (mut text, mut unified) = (TextSpool::new(), TextSpool::new());
        let (mut is_empty, mut separator) = (true, "");
        for item in items.items() {
            let [kind, block, path, old, new] =
                item?.fields(["type", "content", "path", "oldText", "newText"])?;
            match (kind.string()?.as_deref(), path.string()?, new.shared_text()) {
                (Some("diff"), Some(path), Some(new)) => {
                    diff::write(&path, old.shared_text(), &new, &mut unified)?;
                }
                (Some("content" | "terminal"), ..) => {
                    if let Some(words) = text_of(&block)?.shared_text() {
                        text.write_plain(std::mem::replace(&mut separator, "\n"))?;
                        text.write(&words)?;
                    }
                }
                _ => continue,
            }
            is_empty = false;
        }
        Ok(Self {
            is_empty,
            text: Marked::text(text.finish())?,
            diff: Marked::text(unified.finish())?,
        })
    }
}

/// That of nothing is the default.
fn mark(bytes: &Rope) -> io::Result<u64> {
    let mut hasher = DefaultHasher::new();
    for chunk in bytes.read_chunks() {
        hasher.write(&chunk?);
    }
    Ok(if bytes.is_empty() { 0 } else { hasher.finish() })
}
