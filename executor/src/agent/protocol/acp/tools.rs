//! Tool calls, which an ACP agent sends in parts, as events that each tell all that is known.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use agent_client_protocol_schema::v1::{
    self as acp, ContentBlock, ToolCallContent, ToolCallId, ToolCallStatus as Status, ToolKind,
};
use serde::Serialize;
use serde_json::{Value, json};
use similar::TextDiff;
use towline_shared::limits::MB;

use crate::agent::session::Failure;
use crate::agent::turn::{Turn, fields};

/// The end of a command's streamed output that is kept for its result.
const MAX_OUTPUT: usize = MB as usize;

/// After this a diff is still right, but not the shortest. The tunnel waits meanwhile.
const DIFF_TIME: Duration = Duration::from_millis(20);

pub(super) struct Tools<'a> {
    turn: &'a Turn,
    running: HashMap<ToolCallId, Tool>,
    /// Claude goes on updating a call after its result.
    ended: HashSet<ToolCallId>,
}

/// What a call will do, as events and questions show it.
#[derive(Clone, PartialEq, Serialize)]
pub(super) struct Description {
    tool_id: ToolCallId,
    pub(super) name: String,
    kind: ToolKind,
    args: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    diff: Option<String>,
    /// The agent's own words for it.
    #[serde(skip_serializing_if = "String::is_empty")]
    description: String,
}

struct Tool {
    known: Description,
    /// What callers were last told.
    shown: Option<Description>,
    /// Claude announces a call with empty arguments, before the model has written them.
    awaits_args: bool,
    status: Status,
    text: String,
    raw_output: Value,
    terminal: Terminal,
}

/// Codex streams a command's output in the updates' metadata.
#[derive(Default)]
struct Terminal {
    output: String,
    skipped: usize,
    exit_code: Option<i64>,
}

impl<'a> Tools<'a> {
    pub(super) fn new(turn: &'a Turn) -> Self {
        Self {
            turn,
            running: HashMap::new(),
            ended: HashSet::new(),
        }
    }

    pub(super) fn begin(&mut self, call: acp::ToolCall) -> Result<(), Failure> {
        let mut call = acp::ToolCallUpdate::from(call);
        // These are what the schema gives a field that was left out, and must erase nothing.
        call.fields.kind.take_if(|kind| *kind == ToolKind::Other);
        call.fields.content.take_if(|content| content.is_empty());
        self.ended.remove(&call.tool_call_id);
        self.update(call)
    }

    pub(super) fn update(&mut self, update: acp::ToolCallUpdate) -> Result<(), Failure> {
        let (turn, id) = (self.turn, update.tool_call_id.clone());
        if self.ended.contains(&id) {
            return Ok(());
        }
        let tool = self.merge(update);
        if !(tool.awaits_args && tool.status == Status::Pending && tool.known.diff.is_none()) {
            tool.show(turn)?;
        }
        if let Some(result) = tool.result() {
            turn.emit(fields("tool_result", result))?;
            self.running.remove(&id);
            self.ended.insert(id);
        }
        Ok(())
    }

    pub(super) fn describe(&mut self, call: acp::ToolCallUpdate) -> Result<Description, Failure> {
        let turn = self.turn;
        self.ended.remove(&call.tool_call_id);
        let was_announced = self.running.contains_key(&call.tool_call_id);
        let tool = self.merge(call);
        if was_announced {
            tool.show(turn)?;
        }
        Ok(tool.known.clone())
    }

    /// Shows the calls whose arguments never came.
    pub(super) fn finish(self) -> Result<(), Failure> {
        let mut tools = self.running.into_values().filter(|tool| tool.awaits_args);
        tools.try_for_each(|mut tool| tool.show(self.turn))
    }

    fn merge(&mut self, update: acp::ToolCallUpdate) -> &mut Tool {
        let entry = self.running.entry(update.tool_call_id);
        let tool = entry.or_insert_with_key(|id| Tool::new(id.clone()));
        tool.terminal.add(&Value::from(update.meta));
        tool.merge(update.fields);
        tool
    }
}

impl Tool {
    fn new(tool_id: ToolCallId) -> Self {
        Self {
            known: Description {
                tool_id,
                name: String::new(),
                kind: ToolKind::Other,
                args: json!({}),
                command: None,
                diff: None,
                description: String::new(),
            },
            shown: None,
            awaits_args: false,
            status: Status::Pending,
            text: String::new(),
            raw_output: Value::Null,
            terminal: Terminal::default(),
        }
    }

    fn merge(&mut self, news: acp::ToolCallUpdateFields) {
        let known = &mut self.known;
        self.status = news.status.unwrap_or(self.status);
        known.kind = news.kind.unwrap_or(known.kind);
        if let Some(title) = news.title {
            known.name = title;
        }
        if let Some(args) = news.raw_input {
            self.awaits_args = args == json!({});
            known.args = args;
        }
        if let Some(raw) = news.raw_output {
            self.raw_output = raw;
        }
        if let Some(content) = news.content {
            known.diff = diff(&content).or(known.diff.take());
            // Text that comes before a call has started describes it, and is no result.
            match self.status {
                Status::Pending => known.description = text(&content),
                _ => self.text = text(&content),
            }
        }
        known.command = command(known);
    }

    fn show(&mut self, turn: &Turn) -> Result<(), Failure> {
        let kind = match &self.shown {
            None => "tool_call",
            Some(shown) if *shown != self.known => "tool_update",
            Some(_) => return Ok(()),
        };
        let shown = self.shown.insert(self.known.clone());
        turn.emit(fields(kind, json!(shown))).map(drop)
    }

    /// `None` while the tool is still at work.
    fn result(&self) -> Option<Value> {
        let status = match self.status {
            Status::Completed => "success",
            Status::Failed => "error",
            _ => return None,
        };
        let output = match &self.raw_output {
            _ if !self.terminal.output.is_empty() => self.terminal.text(),
            // Claude's text is the same output in a Markdown fence.
            Value::String(raw) if self.known.command.is_some() => raw.clone(),
            _ if !self.text.is_empty() => self.text.clone(),
            Value::String(raw) => raw.clone(),
            Value::Null => String::new(),
            raw => raw.to_string(),
        };
        let mut result = json!({"tool_id": self.known.tool_id, "status": status, "result": output});
        if let Some(code) = self.terminal.exit_code {
            result["exit_code"] = code.into();
        }
        Some(result)
    }
}

impl Terminal {
    fn add(&mut self, meta: &Value) {
        for key in ["terminal_output", "terminal_output_delta"] {
            self.output += meta[key]["data"].as_str().unwrap_or_default();
        }
        // At twice the limit, so that each byte is moved once.
        if self.output.len() > 2 * MAX_OUTPUT {
            let start = self.start_of_end();
            self.skipped += self.output.drain(..start).as_str().len();
        }
        self.exit_code = meta["terminal_exit"]["exit_code"]
            .as_i64()
            .or(self.exit_code);
    }

    fn text(&self) -> String {
        let (start, end) = self.output.split_at(self.start_of_end());
        match self.skipped + start.len() {
            0 => end.to_owned(),
            skipped => format!("[{skipped} earlier bytes are left out]\n{end}"),
        }
    }

    fn start_of_end(&self) -> usize {
        let excess = self.output.len().saturating_sub(MAX_OUTPUT);
        self.output.ceil_char_boundary(excess)
    }
}

fn command(tool: &Description) -> Option<String> {
    match &tool.args["command"] {
        _ if tool.kind != ToolKind::Execute => None,
        Value::String(command) => Some(command.clone()),
        // Gemini sends no arguments, and has the command as the title.
        _ => (tool.args == json!({})).then(|| tool.name.clone()),
    }
}

fn text(content: &[ToolCallContent]) -> String {
    let texts = content.iter().filter_map(|item| match item {
        ToolCallContent::Content(acp::Content {
            content: ContentBlock::Text(block),
            ..
        }) => Some(&*block.text),
        _ => None,
    });
    texts.collect::<Vec<_>>().join("\n")
}

/// The changes in `content` as one unified diff, if it has any.
fn diff(content: &[ToolCallContent]) -> Option<String> {
    let mut unified = String::new();
    for item in content {
        let ToolCallContent::Diff(change) = item else {
            continue;
        };
        let path = change.path.to_string_lossy();
        let (old_path, old) = match &change.old_text {
            Some(old) => (&*path, &**old),
            None => ("/dev/null", ""),
        };
        let lines = TextDiff::configure()
            .timeout(DIFF_TIME)
            .diff_lines(old, &change.new_text);
        // The header is written here, so that an empty new file is named too.
        unified += &format!("--- {old_path}\n+++ {path}\n{}", lines.unified_diff());
    }
    (!unified.is_empty()).then_some(unified)
}
