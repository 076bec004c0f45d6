//! Tool calls, which an ACP agent sends in parts, as events that each tell all that is known.

use std::collections::{HashMap, HashSet};

use agent_client_protocol_schema::v1::{ToolCallId, ToolCallStatus as Status, ToolKind};
use serde_json::json;

use super::terminal::Terminal;
use super::tool_news::{Args, Marked, RawOutput, ToolNews};
use crate::agent::message::typed;
use crate::agent::protocol::cannot_hold;
use crate::agent::session::Failure;
use crate::agent::text::{Json, Object, Text};
use crate::agent::turn::Turn;

pub(super) struct Tools<'a> {
    turn: &'a Turn,
    running: HashMap<ToolCallId, Box<Tool>>,
    /// Claude goes on updating a call after its result.
    ended: HashSet<ToolCallId>,
}

/// What a call will do, as events and questions show it.
pub(super) struct Description {
    pub(super) name: Text,
    pub(super) members: Object,
}

struct Tool {
    id: ToolCallId,
    name: Marked<Text>,
    kind: ToolKind,
    args: Marked<Args>,
    diff: Marked<Text>,
    /// The agent's own words for it.
    description: Marked<Text>,
    /// The marks of what callers were last told.
    shown: Option<(ToolKind, [u64; 4])>,
    /// Claude announces a call with empty arguments, before the model has written them.
    awaits_args: bool,
    status: Status,
    text: Text,
    raw_output: RawOutput,
    terminal: Terminal,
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

    pub(super) async fn begin(&mut self, mut call: ToolNews) -> Result<(), Failure> {
        // A call begins with a title and a status, and erases nothing else by having none.
        call.title.get_or_insert_default();
        call.status.get_or_insert_default();
        call.kind.take_if(|kind| *kind == ToolKind::Other);
        call.content.take_if(|content| content.is_empty);
        self.ended.remove(&call.id);
        self.update(call).await
    }

    pub(super) async fn update(&mut self, news: ToolNews) -> Result<(), Failure> {
        let (turn, id) = (self.turn, news.id.clone());
        if self.ended.contains(&id) {
            return Ok(());
        }
        let tool = self.merge(news).await?;
        if !(tool.awaits_args && tool.status == Status::Pending && tool.diff.value.is_empty()) {
            tool.show(turn).await?;
        }
        if matches!(tool.status, Status::Completed | Status::Failed)
            && let Some(tool) = self.running.remove(&id)
        {
            turn.emit(tool.into_result().await?).await?;
            self.ended.insert(id);
        }
        Ok(())
    }

    pub(super) async fn describe(&mut self, call: ToolNews) -> Result<Description, Failure> {
        let turn = self.turn;
        self.ended.remove(&call.id);
        let was_announced = self.running.contains_key(&call.id);
        let tool = self.merge(call).await?;
        if was_announced {
            tool.show(turn).await?;
        }
        Ok(Description {
            name: tool.name.value.clone(),
            members: tool.members(),
        })
    }

    /// Shows the calls whose arguments never came.
    pub(super) async fn finish(self) -> Result<(), Failure> {
        for mut tool in self.running.into_values() {
            if tool.awaits_args {
                tool.show(self.turn).await?;
            }
        }
        Ok(())
    }

    async fn merge(&mut self, mut news: ToolNews) -> Result<&mut Tool, Failure> {
        let entry = self.running.entry(news.id.clone());
        let tool = entry.or_insert_with_key(|id| Box::new(Tool::new(id.clone())));
        let printed = std::mem::take(&mut news.printed);
        tool.terminal.add(printed).await.map_err(cannot_hold)?;
        tool.merge(news);
        Ok(tool)
    }
}

impl Tool {
    fn new(id: ToolCallId) -> Self {
        Self {
            id,
            name: Marked::default(),
            kind: ToolKind::Other,
            args: Marked::default(),
            diff: Marked::default(),
            description: Marked::default(),
            shown: None,
            awaits_args: false,
            status: Status::Pending,
            text: Text::default(),
            raw_output: RawOutput::default(),
            terminal: Terminal::new(),
            exit_code: None,
        }
    }

    fn merge(&mut self, news: ToolNews) {
        self.status = news.status.unwrap_or(self.status);
        self.kind = news.kind.unwrap_or(self.kind);
        self.exit_code = news.exit_code.or(self.exit_code);
        if let Some(title) = news.title {
            self.name = title;
        }
        if let Some(args) = news.args {
            self.awaits_args = args.value.is_empty;
            self.args = args;
        }
        if let Some(raw) = news.raw_output {
            self.raw_output = raw;
        }
        if let Some(content) = news.content {
            if !content.diff.value.is_empty() {
                self.diff = content.diff;
            }
            // Text that comes before a call has started describes it, and is no result.
            match self.status {
                Status::Pending => self.description = content.text,
                _ => self.text = content.text.value,
            }
        }
    }

    fn command(&self) -> Option<&Text> {
        let args = &self.args.value;
        // Gemini sends no arguments, and has the command as the title.
        let title = args.is_empty.then_some(&self.name.value);
        let command = args.command.as_ref().or(title);
        command.filter(|_| self.kind == ToolKind::Execute)
    }

    fn members(&self) -> Object {
        let mut members = Object::of(json!({"tool_id": self.id}))
            .with("name", self.name.value.clone())
            .with("kind", Json::of(self.kind))
            .with("args", self.args.value.json.clone());
        if let Some(command) = self.command() {
            members = members.with("command", command.clone());
        }
        for (key, text) in [("diff", &self.diff), ("description", &self.description)] {
            if !text.value.is_empty() {
                members = members.with(key, text.value.clone());
            }
        }
        members
    }

    async fn show(&mut self, turn: &Turn) -> Result<(), Failure> {
        let marks = [
            self.name.mark,
            self.args.mark,
            self.diff.mark,
            self.description.mark,
        ];
        let kind = match self.shown.replace((self.kind, marks)) {
            None => "tool_call",
            shown if shown != self.shown => "tool_update",
            Some(_) => return Ok(()),
        };
        turn.emit(typed(kind).and(self.members())).await
    }

    async fn into_result(self) -> Result<Object, Failure> {
        let status = match self.status {
            Status::Completed => "success",
            _ => "error",
        };
        // Claude's text is the same output in a Markdown fence.
        let prefers_raw = self.raw_output.is_string && self.command().is_some();
        let output = match self.terminal.is_empty() {
            false => self.terminal.into_text().await.map_err(cannot_hold)?,
            true if prefers_raw || self.text.is_empty() => self.raw_output.text,
            true => self.text,
        };
        let result =
            Object::of(json!({"type": "tool_result", "tool_id": self.id, "status": status}))
                .with("result", output);
        Ok(match self.exit_code {
            Some(code) => result.with("exit_code", Json::of(code)),
            None => result,
        })
    }
}
