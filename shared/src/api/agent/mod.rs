//! Input for a sandbox's agent, and its sessions.

mod history;
mod input;
mod unkept;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use super::header::{IDEMPOTENCY_KEY, LAST_EVENT_ID, PREFER};
use super::route::Verb::{self, Get, Post};
use super::route::{Endpoint, Header, ReplyKind, RequestBody, Route, Transport};
use super::schema::Entry;
use super::scope::{Access, Scope};
use super::values::{Success, is_false};
use crate::api::Feature;

pub use history::{History, Message, SessionId};
pub use input::{AnswerFields, Input, InputFields, InputFile, InputForm, InputSession, Signed};
pub use unkept::{AnyObject, AnyString, AnyValue, Counted};

pub(super) const ALL: &[Entry] = &[
    INPUT
        .entry()
        .or_form::<InputForm>()
        .or_answer::<TurnStarted>(202),
    SOCKET.entry(),
    INPUT_SOCKET.entry(),
    INFO.entry(),
    HEALTH.entry(),
    LIST_SESSIONS.entry(),
    GET_SESSION.entry(),
    MESSAGES.entry(),
    EVENTS.entry(),
    CANCEL.entry(),
    ANSWER.entry(),
];

const fn input(verb: Verb, path: &'static str) -> Route {
    Route::inside(verb, path, Access::Scope(Scope::Input), Feature::INPUT)
}

const fn about(path: &'static str) -> Route {
    Route::inside(Get, path, Access::AnyToken, Feature::INPUT).reply(ReplyKind::BareJson)
}

const LAST_EVENT: Header = Header::new(LAST_EVENT_ID, "Only the events after this number");

pub const INPUT: Endpoint<OutputOptions, Input, TurnDone> = input(Post, "/input")
    .body(RequestBody::Input)
    .reply(ReplyKind::Events)
    .statuses(&[200, 202])
    .headers(&[
        Header::new(
            IDEMPOTENCY_KEY,
            "A repeated key joins the first request's turn",
        ),
        Header::new(
            PREFER,
            "`respond-async` answers 202 once the turn has started",
        ),
        LAST_EVENT,
    ])
    .named("send_input", "Run one turn of the agent");

pub const SOCKET: Endpoint<OutputOptions, (), ()> = input(Get, "/ws")
    .reply(ReplyKind::WebSocket)
    .named("agent_socket", "Talk to the agent on a WebSocket");

pub const INPUT_SOCKET: Endpoint<OutputOptions, (), ()> =
    input(Get, "/ws/input").reply(ReplyKind::WebSocket).named(
        "agent_input_socket",
        "The agent's WebSocket, by its other name",
    );

pub const INFO: Endpoint<(), (), Info> =
    about("/info").named("get_agent_info", "What the agent accepts");

pub const HEALTH: Endpoint<(), (), Health> = about("/health")
    .passive()
    .named("get_agent_health", "Whether the executor answers");

pub const LIST_SESSIONS: Endpoint<SessionRange, (), Sessions> = input(Get, "/sessions")
    .transport(Transport::Tether)
    .named("list_sessions", "Each session's latest turn, newest first");

pub const GET_SESSION: Endpoint<(), (), Turn> = input(Get, "/sessions/{sid}")
    .transport(Transport::Tether)
    .named("get_session", "A session's latest turn");

pub const MESSAGES: Endpoint<(), (), History> = Route::inside(
    Get,
    "/sessions/{sid}/messages",
    Access::Scope(Scope::Input),
    Feature::SESSION_MESSAGES,
)
.transport(Transport::Tether)
.named("get_messages", "A session's history");

pub const EVENTS: Endpoint<OutputOptions, (), ()> = input(Get, "/sessions/{sid}/events")
    .reply(ReplyKind::Events)
    .headers(&[LAST_EVENT])
    .named("follow_session", "The latest turn's events");

pub const CANCEL: Endpoint<(), (), Cancelled> = input(Post, "/sessions/{sid}/cancel")
    .transport(Transport::Urgent)
    .named("cancel_turn", "End the turn");

pub const ANSWER: Endpoint<(), QuestionAnswer, Success> = input(Post, "/sessions/{sid}/answer")
    .body(RequestBody::Input)
    .transport(Transport::Urgent)
    .named("answer_question", "Answer the agent's question");

#[derive(Debug, Default, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct OutputOptions {
    /// Leave `session.messages` out of a turn's output. The session keeps its history
    #[serde(default)]
    #[schemars(extend("x-since" = Feature::OMIT_HISTORY.name()))]
    pub omit_history: bool,
    /// Note which of the workspace's files the turn changes, as `changes` in an input does
    #[serde(default)]
    #[schemars(extend("x-since" = Feature::CHANGES.name()))]
    pub changes: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SessionRange {
    /// The size of a page, 1,000 at most. Without it, all sessions are listed
    #[schemars(extend("x-since" = Feature::SESSION_PAGES.name()))]
    pub limit: Option<NonZeroUsize>,
    /// The previous page's `next`
    #[schemars(extend("x-since" = Feature::SESSION_PAGES.name()))]
    pub after: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TurnDone<Output = TurnOutput> {
    pub status: TurnStatus,
    #[serde(flatten)]
    pub output: Output,
}

// Also the fields of the event `OUTPUT`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TurnOutput {
    pub session_id: String,
    pub result: String,
    pub duration_ms: u64,
    pub files: Vec<Attachment>,
    pub session: History,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// If its input asked for them
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Vec<Change>>,
    /// There may be more changes than are listed
    #[serde(default, skip_serializing_if = "is_false")]
    pub changes_truncated: bool,
}

/// A file or a link in the workspace that is not as it was when the turn began
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub path: String,
    pub r#type: ChangeKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Created,
    Modified,
    Removed,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TurnStarted {
    pub status: TurnStatus,
    pub session_id: String,
    pub files: Vec<Attachment>,
}

/// A file that came with an input, as it was saved
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Attachment {
    pub name: String,
    pub path: PathBuf,
    pub size: u64,
    pub mime_type: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Turn {
    pub session_id: String,
    pub status: TurnStatus,
    pub prompt: String,
    pub result: Option<String>,
    pub error: Option<String>,
    pub warning: Option<String>,
    pub files: Vec<Attachment>,
    /// In seconds since 1970
    pub created: f64,
    pub duration_ms: Option<u64>,
    /// If its input asked for them
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Vec<Change>>,
    /// There may be more changes than are listed
    #[serde(default, skip_serializing_if = "is_false")]
    pub changes_truncated: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TurnStatus {
    Running,
    Done,
    Failed,
    Cancelled,
    Interrupted,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Sessions {
    pub sessions: Vec<Turn>,
    /// The `after` of the next page, if there is one
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cancelled {
    pub session_id: String,
    pub status: Option<TurnStatus>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct QuestionAnswer {
    pub answer: Value,
    /// The question's `id`, as a string or a number. Without it, the oldest open question
    #[serde(default)]
    pub request_id: Value,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Info {
    pub name: String,
    pub version: String,
    pub workspace: PathBuf,
    pub accepted_inputs: AcceptedInputs,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct AcceptedInputs {
    pub text: bool,
    pub images: bool,
    pub files: FileLimits,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FileLimits {
    pub max_file_size_mb: Number,
    pub max_files_per_request: usize,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Health {
    pub status: Healthy,
    pub agent: String,
    /// In seconds
    pub uptime: u64,
    pub tasks: usize,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum Healthy {
    Healthy,
}
