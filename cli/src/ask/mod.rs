//! `ask`: one turn of a sandbox's agent, followed to its end through any cut.

mod changes;
mod question;
mod sessions;
mod tool;
mod transcript;

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use reqwest::Response;
use reqwest::header::ACCEPT;
use reqwest::multipart::{Form, Part};
use serde_json::Value;
use tokio::signal::unix::SignalKind;
use towline_shared::api::agent::{self, History, InputForm, OutputOptions, QuestionAnswer};
use towline_shared::api::header::{IDEMPOTENCY_KEY, LAST_EVENT_ID, RESUME_AFTER};
use towline_shared::api::{Endpoint, ErrorBody, Reason};
use uuid::Uuid;

use self::transcript::Transcript;
use crate::client::{Call, Client, Events, InstanceClient, RetryPolicy, field, has_reason};
use crate::output::{self, Format, text};
use crate::signals::ExitSignals;

const SUPERSEDED: &str = "the turn ended during a cut, and the session has had another since; its history has the answer";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The instance's name or ID
    name: String,
    /// Without it, or as -, it is read from standard input
    prompt: Option<String>,
    /// A file or an image to attach. May be repeated
    #[arg(short, long, value_name = "PATH")]
    file: Vec<PathBuf>,
    /// The conversation to start or continue [default: a new one]
    #[arg(short, long, value_name = "ID")]
    session: Option<String>,
    /// After the answer, list the files that the turn created, modified or removed
    #[arg(long)]
    changes: bool,
    /// With --json, leave the session's history out of the last event
    #[arg(long)]
    omit_history: bool,
    /// Ask nothing, and list the N newest sessions
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "20")]
    #[arg(conflicts_with_all = ["prompt", "file", "session", "changes", "omit_history"])]
    list_sessions: Option<NonZeroUsize>,
    #[command(flatten)]
    retry_policy: RetryPolicy,
}

struct TurnFollower {
    instance: InstanceClient,
    session: String,
    prompt: String,
    prompt_took_stdin: bool,
    files: Vec<PathBuf>,
    /// The `Idempotency-Key`, which makes sending the input twice safe.
    key: Uuid,
    has_started: bool,
    wants_history: bool,
    wants_changes: bool,
    /// Whether the executor has refused `omit_history`.
    is_executor_old: bool,
    /// A pipe cannot be read a second time.
    has_read_a_pipe: bool,
    /// The number that the turn's next event follows.
    last_event: Option<u64>,
    /// How many events the stream has said that it skips.
    dropped: u64,
    /// Events and pings so far, which count as progress for retries.
    received: u64,
    /// An answer that has been typed, and has not arrived yet.
    reply: Option<QuestionAnswer>,
    transcript: Option<Transcript>,
}

impl Arguments {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<ExitCode> {
        let instance = client.instance(&self.name).await?;
        if let Some(count) = self.list_sessions {
            sessions::list(&instance, count, format).await?;
            return Ok(ExitCode::SUCCESS);
        }
        let typed = self.prompt.filter(|prompt| prompt != "-");
        let mut turn = TurnFollower {
            instance,
            session: self
                .session
                .filter(|id| !id.is_empty())
                .unwrap_or_else(|| Uuid::new_v4().to_string()),
            prompt_took_stdin: typed.is_none(),
            prompt: typed.map_or_else(read_prompt, Ok)?,
            files: self.file,
            key: Uuid::new_v4(),
            has_started: false,
            wants_history: format == Format::Json && !self.omit_history,
            wants_changes: self.changes,
            is_executor_old: false,
            has_read_a_pipe: false,
            last_event: None,
            dropped: 0,
            received: 0,
            reply: None,
            transcript: (format == Format::Text).then(Transcript::default),
        };
        let mut exit_signals = ExitSignals::listen()?;
        let follow = async {
            let mut retry = self.retry_policy.start();
            while let Err(error) = turn.attempt().await {
                retry.wait_after(error, turn.received).await?;
            }
            anyhow::Ok(())
        };
        let signal = tokio::select! {
            outcome = follow => outcome.map(|()| None)?,
            signal = exit_signals.next() => Some(signal),
        };
        let Some(signal) = signal else {
            if format == Format::Text && io::stderr().is_terminal() {
                output::note(&format!(
                    "To go on from here, add --session {}",
                    shlex::try_quote(&turn.session)?
                ));
            }
            return Ok(ExitCode::SUCCESS);
        };
        // Before it has started, the session's turn could be someone else's.
        if signal == SignalKind::interrupt() && turn.has_started {
            tokio::select! {
                cancelled = turn.call(agent::CANCEL).answer() => cancelled.context("cannot cancel the turn")?,
                _ = exit_signals.next() => bail!("the turn may still be running"),
            };
            output::note("\nCancelled.");
        }
        Ok((128 + signal.as_raw_value() as u8).into())
    }
}

impl TurnFollower {
    async fn attempt(&mut self) -> anyhow::Result<()> {
        self.deliver_reply().await?;
        let response = match self.open().await {
            Err(error) if has_reason(&error, Reason::ExecutorTooOld) && !self.has_read_a_pipe => {
                self.is_executor_old = true;
                self.open().await?
            }
            response => response?,
        };
        self.has_started = true;
        self.dropped = 0;
        let mut events = Events::new(response);
        loop {
            let event = events.next().await;
            self.received += events.take_pings() + u64::from(event.is_ok());
            let mut event = event?;
            if event["type"] == "OUTPUT"
                && !self.wants_history
                && let Some(session) = event["session"].as_object_mut()
            {
                session.shift_remove(field!(History.messages).name);
            }
            self.check_sequence(&event)?;
            match &mut self.transcript {
                Some(transcript) => transcript.show(&event)?,
                None => output::json(&event)?,
            }
            match event["type"].as_str() {
                Some("OUTPUT") => {
                    if self.transcript.is_some() {
                        changes::show(&event)?;
                    }
                    if let Some(warning) = event["warning"].as_str() {
                        output::note(&format!("Warning: {}", output::clean(warning)));
                    }
                    return Ok(());
                }
                // The turn is over, so this is not a `Refusal`, which could be retried.
                Some("ERROR") => bail!("{}", serde_json::from_value::<ErrorBody>(event)?.message),
                Some("ask_user") => {
                    let is_shown = self
                        .transcript
                        .as_ref()
                        .is_some_and(|shown| shown.ends_with(&event));
                    let answer =
                        question::ask_user(&event, is_shown, self.prompt_took_stdin).await?;
                    self.reply = Some(QuestionAnswer {
                        answer,
                        request_id: event["id"].clone(),
                    });
                    self.deliver_reply().await?;
                }
                _ => {}
            }
        }
    }

    /// The turn's events from where they were left, or from the input that starts it.
    async fn open(&mut self) -> anyhow::Result<Response> {
        if let Some(last) = self.last_event {
            let call = self.call(agent::EVENTS).query(&self.options());
            return call.header(LAST_EVENT_ID, last).send().await;
        }
        // An older executor sends no `X-Resume-After`. The key then finds the same turn again.
        let form = self.form().await?;
        let call = self
            .instance
            .call(agent::INPUT)
            .query(&self.options())
            .header(ACCEPT, "text/event-stream")
            .header(IDEMPOTENCY_KEY, self.key);
        let response = call.form(form).slow().send().await?;
        let place = response.headers().get(RESUME_AFTER);
        self.last_event = place.and_then(|place| place.to_str().ok()?.parse().ok());
        Ok(response)
    }

    /// An input with a pipe could not be sent again if its option were refused.
    fn options(&self) -> OutputOptions {
        OutputOptions {
            omit_history: !(self.wants_history || self.is_executor_old || self.has_read_a_pipe),
            changes: self.wants_changes,
        }
    }

    /// A session serves only its latest turn, so a gap in the numbers means that this is another.
    fn check_sequence(&mut self, event: &Value) -> anyhow::Result<()> {
        let Ok(id) = text(&event["id"]).parse::<u64>() else {
            self.dropped = event["count"].as_u64().unwrap_or(0);
            return Ok(());
        };
        let step = std::mem::take(&mut self.dropped).checked_add(1);
        let follows = self
            .last_event
            .replace(id)
            .is_none_or(|last| id.checked_sub(last) == step);
        ensure!(
            follows || event["reason"] == Reason::TurnInterrupted.name(),
            SUPERSEDED
        );
        Ok(())
    }

    async fn deliver_reply(&mut self) -> anyhow::Result<()> {
        if let Some(reply) = &self.reply {
            match self
                .call(agent::ANSWER)
                .json_with_nulls(reply)
                .answer()
                .await
            {
                Err(error) if !has_reason(&error, Reason::NoQuestion) => return Err(error),
                _ => self.reply = None,
            }
        }
        Ok(())
    }

    async fn form(&mut self) -> anyhow::Result<Form> {
        ensure!(
            !self.has_read_a_pipe,
            "the connection broke while a pipe was being attached; run the command again"
        );
        let mut form = Form::new()
            .text(field!(InputForm.prompt).name, self.prompt.clone())
            .text(field!(InputForm.session_id).name, self.session.clone());
        for path in &self.files {
            let file = tokio::fs::File::open(path)
                .await
                .with_context(|| format!("cannot read {}", path.display()))?;
            let metadata = file.metadata().await?;
            ensure!(
                !metadata.is_dir(),
                "{} is a directory; send it with `towline cp -r`, and name it in the prompt",
                path.display()
            );
            self.has_read_a_pipe |= !metadata.is_file();
            let name = path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned();
            form = form.part(
                field!(InputForm.file).name,
                Part::stream(file).file_name(name),
            );
        }
        Ok(form)
    }

    /// A call about this turn's session.
    fn call<Q, B, A>(&self, endpoint: Endpoint<Q, B, A>) -> Call<Q, B, A> {
        self.instance.call_at(endpoint, &[&self.session])
    }
}

fn read_prompt() -> anyhow::Result<String> {
    if io::stdin().is_terminal() {
        output::note("Type the prompt, and end it with Ctrl-D on a line of its own.");
    }
    let prompt = io::read_to_string(io::stdin()).context("cannot read the prompt")?;
    Ok(prompt.trim_start_matches('\u{feff}').trim_end().to_owned())
}
