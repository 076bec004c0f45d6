//! `ask`: one turn of a sandbox's agent, followed to its end through any cut.

mod question;
mod tool;
mod transcript;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use reqwest::header::ACCEPT;
use reqwest::multipart::{Form, Part};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::signal::unix::SignalKind;
use uuid::Uuid;

use self::transcript::Transcript;
use crate::client::{Client, Events, Instance, Patience, Refusal, Request, has_reason, segment};
use crate::endings::Endings;
use crate::output::{self, Format, text};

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
    #[command(flatten)]
    patience: Patience,
}

struct Turn {
    instance: Instance,
    session: String,
    prompt: String,
    prompt_took_stdin: bool,
    files: Vec<PathBuf>,
    /// Makes sending the input twice safe.
    key: Uuid,
    has_started: bool,
    /// A pipe cannot be read a second time.
    has_spent_a_pipe: bool,
    /// The number that the turn's next event follows.
    last_event: Option<u64>,
    /// How many events the stream has said that it skips.
    dropped: u64,
    /// Events and pings, by which a cut is told from the one before.
    heard: u64,
    /// An answer that has been typed, and has not arrived yet.
    reply: Option<Value>,
    transcript: Option<Transcript>,
}

impl Arguments {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<ExitCode> {
        let instance = client.instance(&self.name).await?;
        let typed = self.prompt.filter(|prompt| prompt != "-");
        let mut turn = Turn {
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
            has_spent_a_pipe: false,
            last_event: None,
            dropped: 0,
            heard: 0,
            reply: None,
            transcript: (format == Format::Text).then(Transcript::default),
        };
        let mut endings = Endings::listen()?;
        let follow = async {
            let mut retry = self.patience.start();
            while let Err(error) = turn.attempt().await {
                retry.after(error, turn.heard).await?;
            }
            anyhow::Ok(())
        };
        let signal = tokio::select! {
            outcome = follow => outcome.map(|()| None)?,
            signal = endings.next() => Some(signal),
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
                cancelled = turn.request(Method::POST, "cancel").answer() => cancelled.context("cannot cancel the turn")?,
                _ = endings.next() => bail!("the turn may still be running"),
            };
            output::note("\nCancelled.");
        }
        Ok((128 + signal.as_raw_value() as u8).into())
    }
}

impl Turn {
    async fn attempt(&mut self) -> anyhow::Result<()> {
        self.deliver_reply().await?;
        let response = match self.last_event {
            Some(last) => {
                let request = self.request(Method::GET, "events");
                request.header("last-event-id", last).begin().await?
            }
            // The key finds the turn again if an older executor has not said where it begins.
            None => {
                let request = self
                    .instance
                    .request(Method::POST, "/input")
                    .header(ACCEPT, "text/event-stream")
                    .header("idempotency-key", self.key.to_string());
                let form = self.form().await?;
                let response = request.multipart(form).begin_patiently().await?;
                let place = response.headers().get("x-resume-after");
                self.last_event = place.and_then(|place| place.to_str().ok()?.parse().ok());
                response
            }
        };
        self.has_started = true;
        self.dropped = 0;
        let mut events = Events::new(response);
        loop {
            let event = events.next().await;
            self.heard += events.take_pings() + u64::from(event.is_ok());
            let event = event?;
            self.note_place(&event)?;
            match &mut self.transcript {
                Some(transcript) => transcript.show(&event)?,
                None => output::json(&event)?,
            }
            match event["type"].as_str() {
                Some("OUTPUT") => {
                    if let Some(warning) = event["warning"].as_str() {
                        output::note(&format!("Warning: {}", output::clean(warning)));
                    }
                    return Ok(());
                }
                // The turn is over, so this must not look like a cut that passes.
                Some("ERROR") => bail!("{}", serde_json::from_value::<Refusal>(event)?),
                Some("ask_user") => {
                    let is_shown = self
                        .transcript
                        .as_ref()
                        .is_some_and(|shown| shown.ends_with(&event));
                    let answer = question::put(&event, is_shown, self.prompt_took_stdin).await?;
                    self.reply = Some(json!({"answer": answer, "request_id": event["id"]}));
                    self.deliver_reply().await?;
                }
                _ => {}
            }
        }
    }

    /// A session serves only its latest turn, so a gap in the numbers means that this is another.
    fn note_place(&mut self, event: &Value) -> anyhow::Result<()> {
        let Ok(id) = text(&event["id"]).parse::<u64>() else {
            self.dropped = event["count"].as_u64().unwrap_or(0);
            return Ok(());
        };
        let step = std::mem::take(&mut self.dropped).checked_add(1);
        let follows = self
            .last_event
            .replace(id)
            .is_none_or(|last| id.checked_sub(last) == step);
        ensure!(follows || event["reason"] == "turn_interrupted", SUPERSEDED);
        Ok(())
    }

    async fn deliver_reply(&mut self) -> anyhow::Result<()> {
        if let Some(reply) = &self.reply {
            match self
                .request(Method::POST, "answer")
                .json(reply)
                .answer()
                .await
            {
                Err(error) if !has_reason(&error, "no_question") => return Err(error),
                _ => self.reply = None,
            }
        }
        Ok(())
    }

    async fn form(&mut self) -> anyhow::Result<Form> {
        ensure!(
            !self.has_spent_a_pipe,
            "the connection broke while a pipe was being attached; run the command again"
        );
        let mut form = Form::new()
            .text("prompt", self.prompt.clone())
            .text("session_id", self.session.clone());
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
            self.has_spent_a_pipe |= !metadata.is_file();
            let name = path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned();
            form = form.part("file", Part::stream(file).file_name(name));
        }
        Ok(form)
    }

    fn request(&self, method: Method, action: &str) -> RequestBuilder {
        self.instance.request(
            method,
            &format!("/sessions/{}/{action}", segment(&self.session)),
        )
    }
}

fn read_prompt() -> anyhow::Result<String> {
    if io::stdin().is_terminal() {
        output::note("Type the prompt, and end it with Ctrl-D on a line of its own.");
    }
    let prompt = io::read_to_string(io::stdin()).context("cannot read the prompt")?;
    Ok(prompt.trim_start_matches('\u{feff}').trim_end().to_owned())
}
