//! `exec`, and the tools that come back to a command that is still running.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use towline_shared::api::Route;
use towline_shared::api::process::{
    Command, DELETE, EOF, INPUT, OUTPUT, OutputPage, Pty, ReadOutput, SIGNAL, START, SendSignal,
    Spec, Started,
};
use towline_shared::{ApiError, Reason};

use super::{Arguments, Effect, Outcome, text};
use crate::serve::fields::given;
use crate::serve::mcp::bounded::{Excerpt, MAX_TEXT, shorten};
use crate::serve::mcp::call::{Call, Undo, cutoff, undoable};
use crate::serve::mcp::failure::Failure;

const DEFAULT_WAIT: f64 = 10.0;
const WAIT_AFTER_INPUT: f64 = 1.0;
const INPUT_TIMEOUT: Duration = Duration::from_secs(30);

/// After this many pages of output, each waits a little, so that a chatty command costs few requests.
const PROMPT_PAGES: usize = 4;
const PAGE_PAUSE: Duration = Duration::from_millis(50);

const MAX_ID: usize = 128;

/// Run a shell command in the sandbox, and get its output and exit code. If it has not ended after
/// `wait` seconds it goes on running, and you get a process ID for process_output, process_input and
/// process_kill; so a server needs no `&`. Each command has a new shell, so `cd` and variables do not
/// last. Standard input stays open: add `</dev/null` to a program that would wait for it. Long output
/// keeps only its start and its end.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Exec {
    /// A command line for /bin/sh
    command: String,
    /// The directory to run in: absolute, or relative to the workspace, which is the default
    cwd: Option<String>,
    /// Environment variables to add
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// Seconds to wait for it to end: 10 by default, and 50 at most
    wait: Option<f64>,
    /// Seconds after which it is killed. Without this it may run for ever
    timeout: Option<f64>,
    /// Run it on a terminal, for a program that prompts only there
    #[serde(default)]
    tty: bool,
}

/// Wait for a command that exec left running, and get its output and, once it has ended, its exit code.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Output {
    /// As exec gave it
    process_id: String,
    /// The `after` of the last result, to get only what is new. Without it, output from the start
    after: Option<u64>,
    /// Seconds to wait for it to end: 10 by default, and 50 at most. 0 gives what there is
    wait: Option<f64>,
}

/// Write to the standard input of a command that exec left running, and get the output that follows.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Input {
    /// As exec gave it
    process_id: String,
    /// Sent as it is, so end a line with a newline
    input: Option<String>,
    /// Close its standard input afterwards
    #[serde(default)]
    eof: bool,
    /// The `after` of the last result, to get only what is new. Without it, output from the start
    after: Option<u64>,
    /// Seconds to wait for it to end: 1 by default, and 50 at most
    wait: Option<f64>,
}

/// End a command that exec left running, with the processes that it started. Its output can still be read.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Kill {
    /// As exec gave it
    process_id: String,
    /// KILL by default. TERM or INT lets it clean up
    signal: Option<String>,
}

/// What a process has written during one call.
struct Printed {
    stdout: Excerpt,
    stderr: Excerpt,
    dropped: u64,
}

impl Arguments for Exec {
    const NAME: &str = "exec";
    const TITLE: &str = "Run a command";
    const ROUTE: Route = START.route();
    const EFFECT: Effect = Effect::Runs;

    async fn run(self, call: Call) -> Outcome {
        let deadline = call.deadline(self.wait.unwrap_or(DEFAULT_WAIT))?;
        let spec = Spec {
            command: Some(Command::Shell(self.command)),
            cwd: given(self.cwd),
            env: self.env,
            pty: self.tty.then(Pty::default),
            timeout: self.timeout,
            ..Spec::default()
        };
        // A call that is cancelled while the sandbox is away starts nothing.
        call.sandbox()?.wait_for(&START).await?;
        let (id, undo) = undoable(start(call.clone(), spec)).await?;
        let outcome = follow(&call, &id, 0, deadline).await;
        undo.keep();
        outcome.map_err(|failure| match failure.reason() {
            Some(Reason::ProcessNotFound) => failure.followed_by(
                "The command started, but the sandbox has forgotten it, as it does when it \
                 restarts. Check whether it took effect before you call again.",
            ),
            _ => failure,
        })
    }
}

impl Arguments for Output {
    const NAME: &str = "process_output";
    const TITLE: &str = "Read a command's output";
    const ROUTE: Route = OUTPUT.route();
    const EFFECT: Effect = Effect::Reads;

    async fn run(self, call: Call) -> Outcome {
        let deadline = call.deadline(self.wait.unwrap_or(DEFAULT_WAIT))?;
        let id = checked(&self.process_id)?;
        follow(&call, id, self.after.unwrap_or(0), deadline).await
    }
}

impl Arguments for Input {
    const NAME: &str = "process_input";
    const TITLE: &str = "Send input to a command";
    const ROUTE: Route = INPUT.route();
    const EFFECT: Effect = Effect::Runs;

    async fn run(self, call: Call) -> Outcome {
        let deadline = call.deadline(self.wait.unwrap_or(WAIT_AFTER_INPUT))?;
        let id = checked(&self.process_id)?;
        if self.input.is_none() && !self.eof {
            return Err(Failure::of_arguments("give `input`, `eof` or both"));
        }
        call.sandbox()?.wait_for(&INPUT).await?;
        let write = async {
            if let Some(input) = self.input {
                call.to(&INPUT, ()).of(id).bytes(input).done().await?;
            }
            if self.eof {
                call.to(&EOF, ()).of(id).done().await?;
            }
            Ok::<_, Failure>(())
        };
        timeout(INPUT_TIMEOUT, write).await.map_err(|_| {
            Failure::new(
                "the command is not reading its input, and has only a part of it. See what it is \
                 doing with process_output.",
            )
        })??;
        follow(&call, id, self.after.unwrap_or(0), deadline).await
    }
}

impl Arguments for Kill {
    const NAME: &str = "process_kill";
    const TITLE: &str = "End a command";
    const ROUTE: Route = SIGNAL.route();
    const EFFECT: Effect = Effect::Destroys;

    async fn run(self, call: Call) -> Outcome {
        let id = checked(&self.process_id)?;
        let name = given(self.signal);
        let name = shorten(name.as_deref().unwrap_or("KILL"), MAX_ID);
        let signal = Some(name.clone());
        call.to(&SIGNAL, SendSignal { signal })
            .of(id)
            .done()
            .await?;
        text(format!("Sent {name} to process {id}."))
    }
}

fn checked(id: &str) -> Result<&str, Failure> {
    let is_usable = (1..=MAX_ID).contains(&id.len());
    let unknown = || ApiError::new(Reason::ProcessNotFound, "that is not a process ID").into();
    is_usable.then_some(id).ok_or_else(unknown)
}

async fn start(call: Call, spec: Spec) -> Result<(String, Undo), Failure> {
    let Started { process_id } = call.to(&START, ()).json(&spec).answer().await?;
    let id = checked(&process_id)?.to_owned();
    let kill = async move { call.to(&DELETE, ()).of(&process_id).done().await };
    Ok((id, Undo::by(kill)))
}

/// Gathers output until the process ends or `deadline` comes.
async fn follow(call: &Call, id: &str, mut after: u64, deadline: Instant) -> Outcome {
    let mut printed = Printed {
        stdout: Excerpt::new(MAX_TEXT / 2),
        stderr: Excerpt::new(MAX_TEXT / 4),
        dropped: 0,
    };
    let (first, mut pages) = (after, 0);
    let cutoff = cutoff(deadline);
    loop {
        let wait = call.step_towards(deadline);
        let query = ReadOutput {
            after: Some(after),
            wait: Some(wait.as_secs_f64()),
        };
        let page = call.to(&OUTPUT, query).of(id).answer::<OutputPage>();
        let Ok(page) = timeout_at(cutoff, page).await else {
            return printed.unfinished(
                "No word from the sandbox, so it may still be running",
                id,
                after,
            );
        };
        let page = match page {
            Ok(page) => page,
            Err(failure) if failure.reason() == Some(Reason::TooLarge) => {
                return Err(failure.followed_by(format_args!(
                    "Its output cannot be read here. If it still runs, process_kill with \
                     process_id={id} ends it. Send such output to a file, and grep or read that."
                )));
            }
            Err(failure)
                if matches!(
                    failure.reason(),
                    Some(Reason::ProcessNotFound | Reason::InvalidParameter)
                ) =>
            {
                return Err(failure);
            }
            Err(failure) => {
                return Err(failure.followed_by(format_args!(
                    "The command may still be running, so do not start it again. Call \
                     process_output with process_id={id} and after={first}."
                )));
            }
        };
        printed.add(&page);
        after = page.next;
        if let Some(code) = page.returncode {
            return printed.ended(code, &page);
        }
        if wait.is_zero() {
            return printed.unfinished("Still running", id, after);
        }
        pages += 1;
        if pages > PROMPT_PAGES {
            sleep(PAGE_PAUSE).await;
        }
    }
}

impl Printed {
    fn add(&mut self, page: &OutputPage) {
        if page.dropped > 0 {
            // The count is of both streams together, and either may have the gap.
            let mark = format!("\n[{} bytes not kept]\n", page.dropped);
            let is_first = self.stdout.is_empty();
            self.stdout.push(&mark[usize::from(is_first)..]);
            if !self.stderr.is_empty() {
                self.stderr.push(&mark);
            }
        }
        self.stdout.push(&page.stdout);
        self.stderr.push(&page.stderr);
        self.dropped = self.dropped.saturating_add(page.dropped);
    }

    fn unfinished(&self, state: &str, id: &str, after: u64) -> Outcome {
        text(self.followed_by(&format!(
            "{state}. For more, call process_output with process_id={id} and after={after}."
        )))
    }

    /// A command that exits has been run, whatever its code. One that a limit kills has failed.
    fn ended(&self, code: i32, last: &OutputPage) -> Outcome {
        let limit = match (last.timed_out, last.out_of_memory) {
            (true, _) => Some("Killed at its timeout. Give it longer, or less to do."),
            (_, true) => Some("Killed because the sandbox ran out of memory. Make it use less."),
            _ => None,
        };
        if let Some(limit) = limit {
            return Err(Failure::new(self.followed_by(limit)));
        }
        let mut status = match code {
            ..0 => format!("Killed by signal {}.", code.unsigned_abs()),
            _ => format!("Exit code {code}."),
        };
        if last.incomplete {
            status += " Something that it started is still running, and its later output is lost.";
        }
        text(self.followed_by(&status))
    }

    fn followed_by(&self, status: &str) -> String {
        let mut text = String::new();
        for (heading, output) in [("", &self.stdout), ("[stderr]\n", &self.stderr)] {
            if !output.is_empty() {
                text += &format!("{heading}{output}");
                text.extend((!text.ends_with('\n')).then_some('\n'));
            }
        }
        if self.dropped > 0 {
            text += &format!(
                "[The sandbox did not keep {} bytes in all.]\n",
                self.dropped
            );
        }
        if self.dropped > 0 || self.stdout.is_cut() || self.stderr.is_cut() {
            text +=
                "[To see all of a command's output, send it to a file, and grep or read that.]\n";
        }
        format!("{text}[{status}]")
    }
}
