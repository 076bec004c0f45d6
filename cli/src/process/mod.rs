//! `exec` and `shell`: a command in a sandbox, joined to this one's input, output and signals.

mod input;
mod list;
mod logs;
mod terminal;

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use futures_util::stream::SplitStream;
use futures_util::{SinkExt, StreamExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_tungstenite::tungstenite::Message;
use towline_shared::api::process::RUN_LIVE;
use towline_shared::process::{Command, Control, Exit, Frame, Spec};
use towline_shared::units::parse_duration;

pub(crate) use self::list::Ps;
pub(crate) use self::logs::Logs;
pub(crate) use self::terminal::Terminal;
use crate::client::{Client, Refusal, Socket};
use crate::options::parse_pair;
use crate::output;
use crate::signals::ExitSignals;

/// Undoes what a full-screen program leaves when it is cut off: the alternate screen, a hidden cursor,
/// colours, mouse reports, bracketed paste and the keypad's modes.
const RESET_SCREEN: &str = "\x1b[?1047l\x1b[?25h\x1b[0m\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[?2004l\x1b[?1l\x1b>\r\n";

#[derive(clap::Args)]
pub(crate) struct Exec {
    /// Give it a terminal
    #[arg(short, long)]
    tty: bool,
    /// Give it no input, and leave ours unread
    #[arg(short, long)]
    no_stdin: bool,
    /// Where it runs [default: the workspace]
    #[arg(short = 'C', long, value_name = "DIR")]
    cwd: Option<String>,
    /// A variable to set. May be repeated
    #[arg(short, long, value_parser = parse_pair, value_name = "KEY=VALUE")]
    env: Vec<(String, String)>,
    /// The user to run it as, where the sandbox switches users
    #[arg(short, long, value_name = "NAME")]
    user: Option<String>,
    /// Kill it after this long
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    timeout: Option<Duration>,
    /// The instance's name or ID
    name: String,
    /// A program and its arguments, passed as they are, or one string for /bin/sh
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct Shell {
    /// The user to log in as, where the sandbox switches users
    #[arg(short, long, value_name = "NAME")]
    user: Option<String>,
    /// The instance's name or ID
    name: String,
}

impl Exec {
    pub(crate) async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let command = match &self.command[..] {
            [line] => Command::Shell(line.clone()),
            _ => Command::Arguments(self.command),
        };
        let spec = Spec {
            command: Some(command),
            cwd: self.cwd,
            env: self.env.into_iter().collect(),
            pty: self.tty.then(Terminal::size),
            login: false,
            timeout: self.timeout.map(|timeout| timeout.as_secs_f64()),
            user: self.user,
        };
        run_remote(client, &self.name, spec, !self.no_stdin)
            .await
            .map(exit_code)
    }
}

impl Shell {
    pub(crate) async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let spec = Spec {
            pty: io::stdin().is_terminal().then(Terminal::size),
            login: true,
            user: self.user,
            ..Spec::default()
        };
        run_remote(client, &self.name, spec, true)
            .await
            .map(exit_code)
    }
}

fn exit_code(returncode: i32) -> ExitCode {
    match returncode {
        signal @ ..0 => 128_u8.saturating_add(signal.unsigned_abs() as u8).into(),
        code => u8::try_from(code).unwrap_or(u8::MAX).into(),
    }
}

/// The command's return code, which is `-N` for signal N.
async fn run_remote(
    client: &Client,
    name: &str,
    mut spec: Spec,
    has_input: bool,
) -> anyhow::Result<i32> {
    let (mut sender, receiver) = client
        .instance(name)
        .await?
        .call(RUN_LIVE)
        .websocket()
        .await?
        .split();
    let (mut exit_signals, mut resizes) =
        (ExitSignals::listen()?, signal(SignalKind::window_change())?);
    let has_pty = spec.pty.is_some();
    if let Some(kind) = std::env::var("TERM").ok().filter(|_| has_pty) {
        spec.env.entry("TERM".to_owned()).or_insert(kind);
    }
    let terminal = (has_pty && has_input && io::stdin().is_terminal())
        .then(Terminal::raw)
        .transpose()?;

    let (frames, mut queue) = mpsc::channel::<Frame>(4);
    let (controls, mut urgent) = mpsc::channel::<Control>(16);
    frames.send(Control::Start(spec).into()).await?;
    let feed = async {
        if has_input {
            input::send_all(frames.clone(), terminal.is_some()).await?;
        }
        input::send_eof(&frames, has_pty).await;
        std::future::pending().await
    };
    let send = async {
        let mut next = queue.recv().await;
        // A failed send is not reported here: `receive` gets the exit code or the error.
        while let Some(frame) = next
            && sender.send(frame.into_message()).await.is_ok()
        {
            next = tokio::select! {
                biased;
                control = urgent.recv() => control.map(Frame::from),
                frame = queue.recv() => frame,
            };
        }
    };
    let signals = async {
        let mut is_interrupted = false;
        loop {
            let control = tokio::select! {
                _ = resizes.recv(), if has_pty => {
                    let size = Terminal::size();
                    Control::Resize { cols: size.cols, rows: size.rows }
                }
                kind = exit_signals.next() => match kind == SignalKind::interrupt() && !std::mem::replace(&mut is_interrupted, true) {
                    true => Control::Signal { signal: "INT".to_owned() },
                    // Closing the WebSocket kills the command.
                    false => return -kind.as_raw_value(),
                },
            };
            let _ = controls.try_send(control);
        }
    };
    let (outcome, has_exited) = tokio::select! {
        outcome = receive(receiver) => {
            let has_exited = outcome.is_ok();
            (outcome, has_exited)
        }
        returncode = signals => (Ok(Exit { returncode, ..Exit::default() }), false),
        failure = feed => (failure, false),
        never = async { send.await; std::future::pending().await } => never,
    };
    if terminal.is_some() && !has_exited && io::stderr().is_terminal() {
        let _ = io::stderr().write_all(RESET_SCREEN.as_bytes());
    }
    drop(terminal);
    let exit = outcome?;
    if exit.out_of_memory {
        output::notice("The command was killed, since the sandbox ran out of memory.");
    }
    if exit.timed_out {
        output::notice("The command was killed at its timeout.");
    }
    if exit.incomplete {
        output::notice(
            "Output may be missing: a process that the command left running still holds it.",
        );
    }
    Ok(exit.returncode)
}

async fn receive(mut receiver: SplitStream<Socket>) -> anyhow::Result<Exit> {
    loop {
        let frame = match receiver.next().await {
            Some(Ok(Message::Close(_)) | Err(_)) | None => {
                bail!("lost the connection to the sandbox before the command ended")
            }
            Some(Ok(message)) => Frame::from_message(message)?,
        };
        let (descriptor, bytes) = match frame {
            Frame::Stdout(bytes) => (io::stdout().as_fd().try_clone_to_owned()?, bytes),
            Frame::Stderr(bytes) => (io::stderr().as_fd().try_clone_to_owned()?, bytes),
            Frame::Control(Control::Exit(exit)) => return Ok(exit),
            Frame::Control(Control::Error(error)) => bail!(Refusal(error)),
            _ => continue,
        };
        // On another thread and without the lock of `Stdout`, so that a reader who stalls holds up no signal.
        spawn_blocking(move || File::from(descriptor).write_all(&bytes)).await??;
    }
}
