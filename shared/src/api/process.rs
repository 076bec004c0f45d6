//! Commands, and processes that outlive their callers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::error::ErrorBody;
use super::feature::Feature;
use super::header::IDEMPOTENCY_KEY;
use super::route::Verb::{self, Delete, Get, Post};
use super::route::{Endpoint, Header, ReplyKind, RequestBody, Route, Transport};
use super::schema::Entry;
use super::scope::{Access, Scope};
use super::values::{Deleted, Success, is_false};

pub(super) const ALL: &[Entry] = &[
    RUN.entry(),
    RUN_LIVE.entry(),
    START.entry(),
    LIST.entry(),
    GET.entry(),
    DELETE.entry(),
    OUTPUT.entry(),
    ATTACH.entry(),
    SIGNAL.entry(),
    INPUT.entry(),
    EOF.entry(),
    RESIZE.entry(),
];

const EXEC: &str = "/exec";
const PROCESSES: &str = "/processes";
const PROCESS: &str = "/processes/{pid}";

const fn exec(verb: Verb, path: &'static str) -> Route {
    Route::inside(verb, path, Access::Scope(Scope::Exec), Feature::EXEC)
}

const fn input(path: &'static str) -> Route {
    Route::inside(
        Post,
        path,
        Access::Scope(Scope::Exec),
        Feature::PROCESS_INPUT,
    )
}

/// With `Accept: text/event-stream` it answers with [`RunEvent`]s, and needs [`Feature::EXEC_EVENTS`].
pub const RUN: Endpoint<(), Run, Finished> = exec(Post, EXEC)
    .body(RequestBody::Input)
    .reply(ReplyKind::Events)
    .named("run_command", "Run a command to its end");

pub const RUN_LIVE: Endpoint<(), (), ()> = exec(Get, EXEC)
    .reply(ReplyKind::WebSocket)
    .named("run_command_live", "Run a command on a WebSocket");

pub const START: Endpoint<(), Spec, Started> = exec(Post, PROCESSES)
    .body(RequestBody::Input)
    .transport(Transport::Tether)
    .headers(&[Header::new(
        IDEMPOTENCY_KEY,
        "A repeated key gives the first request's process",
    )])
    .named("start_process", "Start a process that outlives its caller");

pub const LIST: Endpoint<(), (), Processes> =
    exec(Get, PROCESSES).named("list_processes", "List processes");

pub const GET: Endpoint<(), (), OneProcess> =
    exec(Get, PROCESS).named("get_process", "Get a process");

pub const DELETE: Endpoint<(), (), Deleted> = exec(Delete, PROCESS)
    .transport(Transport::Urgent)
    .named("delete_process", "Kill a process and forget it");

pub const OUTPUT: Endpoint<ReadOutput, (), OutputPage> = exec(Get, "/processes/{pid}/output")
    .transport(Transport::Tether)
    .named("read_output", "Read a process's output");

pub const ATTACH: Endpoint<Attach, (), ()> = exec(Get, "/processes/{pid}/attach")
    .reply(ReplyKind::WebSocket)
    .named("attach_process", "Attach to a process on a WebSocket");

pub const SIGNAL: Endpoint<SendSignal, (), Success> = exec(Post, "/processes/{pid}/signal")
    .transport(Transport::Urgent)
    .named("signal_process", "Signal a process's group");

pub const INPUT: Endpoint<(), (), Success> = input("/processes/{pid}/input")
    .body(RequestBody::Bytes)
    .transport(Transport::Tether)
    .named("write_input", "Write the body to a process's input");

pub const EOF: Endpoint<(), (), Success> = input("/processes/{pid}/eof")
    .transport(Transport::Tether)
    .named("close_input", "End a process's input");

pub const RESIZE: Endpoint<Resize, (), Success> =
    input("/processes/{pid}/resize").named("resize_terminal", "Resize a process's terminal");

/// Only for the frontend's SSH server.
pub const RAW_EXEC: Endpoint<RawExec, (), ()> = exec(Get, "/raw/exec")
    .reply(ReplyKind::Raw)
    .named("raw_exec", "Run a command on a raw stream");

/// Only for the frontend's SSH server.
pub const RAW_SFTP: Endpoint<(), (), ()> = exec(Get, "/raw/sftp")
    .reply(ReplyKind::Raw)
    .named("raw_sftp", "SFTP on a raw stream");

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Run {
    pub command: Command,
    pub cwd: Option<String>,
    pub env: Option<BTreeMap<String, String>>,
    pub stdin: Option<String>,
    /// In seconds
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub timeout: Option<f64>,
    /// The bytes that are kept of each output. Not for an event stream, which has all of it
    pub max_output: Option<u64>,
    /// The name of the user to run it as
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Finished {
    #[serde(flatten)]
    pub exit: RunExit,
    pub stdout: String,
    pub stderr: String,
    pub truncated: bool,
}

/// The data of one event of a streamed command. The last is `Exit` or `Error`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum RunEvent {
    Stdout { data: String },
    Stderr { data: String },
    Exit(RunExit),
    Error(ErrorBody),
}

/// An [`Exit`] that always states `timed_out`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct RunExit {
    /// Death by signal N is `-N`
    pub returncode: i32,
    pub timed_out: bool,
    /// Something that it left running still held its output, and may have had more to write
    #[serde(default, skip_serializing_if = "is_false")]
    pub incomplete: bool,
    /// The kernel killed it, or the command that it was waiting for, for want of memory
    #[serde(default, skip_serializing_if = "is_false")]
    pub out_of_memory: bool,
}

/// How a process and its output ended. Its fields are those of a [`RunExit`].
#[derive(Debug, Default, Clone, Copy, Serialize, Deserialize)]
pub struct Exit {
    pub returncode: i32,
    #[serde(default, skip_serializing_if = "is_false")]
    pub incomplete: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    pub out_of_memory: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    pub timed_out: bool,
}

/// What to run
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Spec {
    /// Without it, the user's login shell
    pub command: Option<Command>,
    pub cwd: Option<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    #[schemars(with = "Option<BTreeMap<String, String>>")]
    pub env: BTreeMap<String, String>,
    pub pty: Option<Pty>,
    /// Run it as sshd would: in the user's own shell, and hung up on rather than killed
    #[serde(default)]
    pub login: bool,
    /// The seconds after which it is killed. Without it there is no limit
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub timeout: Option<f64>,
    /// The name of the user to run it as
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "command must be a string or a list of strings")]
pub enum Command {
    Shell(String),
    Arguments(Vec<String>),
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "an object with cols and rows"
)]
pub struct Pty {
    pub cols: u16,
    pub rows: u16,
    /// Terminal modes, by the opcodes of RFC 4254
    pub modes: Vec<(u8, u32)>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Started {
    pub process_id: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Process {
    pub process_id: String,
    pub command: Option<Command>,
    pub status: ProcessStatus,
    pub returncode: Option<i32>,
    /// As for a command
    #[serde(default, skip_serializing_if = "is_false")]
    pub out_of_memory: bool,
    /// It was killed at its `timeout`
    #[serde(default, skip_serializing_if = "is_false")]
    pub timed_out: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProcessStatus {
    Running,
    Exited,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Processes {
    pub processes: Vec<Process>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct OneProcess {
    pub process: Process,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ReadOutput {
    /// The bytes of output that the caller already has
    pub after: Option<u64>,
    /// How many seconds to wait for more
    #[schemars(range(min = 0))]
    pub wait: Option<f64>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct OutputPage {
    pub stdout: String,
    pub stderr: String,
    /// The `after` of the next request
    pub next: u64,
    /// The bytes since `after` that are no longer kept
    pub dropped: u64,
    pub returncode: Option<i32>,
    /// As for a command
    #[serde(default, skip_serializing_if = "is_false")]
    pub incomplete: bool,
    /// As for a command
    #[serde(default, skip_serializing_if = "is_false")]
    pub out_of_memory: bool,
    /// It was killed at its `timeout`
    #[serde(default, skip_serializing_if = "is_false")]
    pub timed_out: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Resize {
    pub cols: u16,
    pub rows: u16,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Attach {
    /// The bytes of output that the caller already has
    pub after: Option<u64>,
    /// Whether to be sent its output. True by default
    #[schemars(extend("x-since" = Feature::INPUT_ONLY_ATTACH.name()))]
    pub output: Option<bool>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SendSignal {
    /// The signal. `TERM` by default
    pub signal: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RawExec {
    /// The frontend knows the `status` message, and output lasts as it does under sshd.
    #[serde(default)]
    pub ssh: bool,
}

impl From<Exit> for RunExit {
    fn from(exit: Exit) -> Self {
        Self {
            returncode: exit.returncode,
            timed_out: exit.timed_out,
            incomplete: exit.incomplete,
            out_of_memory: exit.out_of_memory,
        }
    }
}

impl Default for Pty {
    fn default() -> Self {
        Self {
            cols: 80,
            rows: 24,
            modes: Vec::new(),
        }
    }
}

fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
