//! A session channel: a shell, a command or SFTP.

use std::collections::BTreeMap;
use std::future::pending;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use russh::server::ChannelOpenHandle;
use russh::{ChannelMsg, Sig};
use towline_shared::api::process::{RAW_EXEC, RAW_SFTP, RawExec};
use towline_shared::api::{Feature, Scope};
use towline_shared::process::{self, Command, Control, Frame, Pty, Spec};
use towline_shared::{ApiError, Reason};

use super::agent::Agent;
use super::channel::{Channel, Input, lost};

pub(super) const SFTP: &str = "sftp";

/// What OpenSSH's client exits with for failures of its own.
const FAILED: i32 = 255;

/// The size of one frame of input.
const PIECE: usize = 32 * 1024;

/// Linux's signals, from 1 on.
const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
    STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

/// A return code, or `None` if the client closed the channel first.
type Outcome = Result<Option<i32>, ApiError>;

type Variables = BTreeMap<String, String>;

/// What sshd tells a command of its connection. bash reads `~/.bashrc` when it sees `SSH_CLIENT`.
pub(super) fn variables(peer: SocketAddr, local: SocketAddr) -> Variables {
    let client = format!("{} {}", peer.ip().to_canonical(), peer.port());
    let (host, port) = (local.ip().to_canonical(), local.port());
    Variables::from([
        ("SSH_CLIENT".into(), format!("{client} {port}")),
        ("SSH_CONNECTION".into(), format!("{client} {host} {port}")),
    ])
}

pub(super) async fn run(
    channel: Channel,
    mut input: Input,
    opening: ChannelOpenHandle,
    variables: Variables,
    agent: Arc<Agent>,
) {
    if let Err(error) = channel.context.require(Scope::Exec) {
        return channel.refuse(opening, error).await;
    }
    opening.accept().await;
    let mut pty = None;
    let returncode = match serve(&channel, &mut input, &mut pty, variables, &agent).await {
        Ok(None) => return,
        Ok(Some(returncode)) => returncode,
        Err(error) => {
            channel.audit.fail(&error);
            tell(&channel, pty.is_some(), &error.to_string()).await;
            // Output may be lost, so a status that has been reported does not stand.
            if channel.audit.returncode.get().is_some() {
                send_status(&channel, FAILED).await;
            }
            FAILED
        }
    };
    report(&channel, returncode).await;
    channel.send_eof().await;
    // This fails only when the client has left.
    let _ = channel.output.close().await;
}

async fn tell(channel: &Channel, has_terminal: bool, message: &str) {
    let end = if has_terminal { "\r\n" } else { "\n" };
    channel
        .send_stderr(format!("towline: {message}{end}").into())
        .await;
}

/// Gathers the terminal and the environment, up to the request that starts something.
async fn serve(
    channel: &Channel,
    input: &mut Input,
    pty: &mut Option<Pty>,
    env: Variables,
    agent: &Agent,
) -> Outcome {
    let mut spec = Spec {
        env,
        login: true,
        ..Spec::default()
    };
    let mut wants_agent = false;
    while let Some(message) = channel.next(input).await {
        match message {
            ChannelMsg::AgentForward { .. } => wants_agent = true,
            ChannelMsg::RequestPty {
                term,
                col_width,
                row_height,
                terminal_modes,
                ..
            } => {
                let (cols, rows) = size(col_width, row_height);
                let modes = terminal_modes.into_iter();
                let modes = modes.map(|(mode, value)| (mode as u8, value));
                let modes = modes.filter(|&(opcode, _)| opcode != 0).collect();
                *pty = Some(Pty { cols, rows, modes });
                if !term.is_empty() {
                    spec.env.insert("TERM".into(), term);
                }
            }
            ChannelMsg::WindowChange {
                col_width,
                row_height,
                ..
            } => {
                if let Some(pty) = pty {
                    (pty.cols, pty.rows) = size(col_width, row_height);
                }
            }
            ChannelMsg::SetEnv {
                variable_name,
                variable_value,
                ..
            } => drop(spec.env.insert(variable_name, variable_value)),
            ChannelMsg::RequestShell { .. } => {
                let _ = channel.audit.kind.set("shell");
                spec.pty = pty.clone();
                add_agent(channel, &mut spec, agent, wants_agent).await;
                return execute(channel, input, spec).await;
            }
            ChannelMsg::Exec { command, .. } => {
                let _ = channel.audit.kind.set("command");
                let command = String::from_utf8(command)
                    .map_err(|_| ApiError::invalid_field("the command is not UTF-8"))?;
                spec.command = Some(Command::Shell(command));
                spec.pty = pty.clone();
                add_agent(channel, &mut spec, agent, wants_agent).await;
                return execute(channel, input, spec).await;
            }
            ChannelMsg::RequestSubsystem { name, .. } if name == SFTP => {
                let _ = channel.audit.kind.set(SFTP);
                return transfer(channel, input).await;
            }
            ChannelMsg::Data { .. } | ChannelMsg::Eof => {
                let message = "input came before a shell or a command was asked for";
                return Err(ApiError::invalid_field(message));
            }
            _ => {}
        }
    }
    Ok(None)
}

/// As with sshd, a session goes on without an agent that cannot be forwarded.
async fn add_agent(channel: &Channel, spec: &mut Spec, agent: &Agent, has_asked: bool) {
    match agent.path(has_asked).await {
        Ok(path) => spec.env.extend(path.map(|it| ("SSH_AUTH_SOCK".into(), it))),
        Err(error) => {
            let message = format!("the agent is not forwarded: {error}");
            tell(channel, spec.pty.is_some(), &message).await;
        }
    }
}

async fn execute(channel: &Channel, input: &mut Input, spec: Spec) -> Outcome {
    let has_terminal = spec.pty.is_some();
    let (stream, _slot) = channel
        .context
        .open(&RAW_EXEC, &RawExec { ssh: true })
        .await?;
    let (mut sender, mut receiver) = process::split(stream);
    let start = Frame::Control(Control::Start(spec));
    sender.send(start).await.map_err(lost)?;
    let inward = async {
        loop {
            let frames = tokio::select! {
                message = channel.next(input) => match message {
                    Some(message) => frames(message, has_terminal),
                    None => return,
                },
                // An older executor would take this message for the client's leaving.
                () = channel.stdout.unwanted() => match channel.executor_has(Feature::CLOSE_STDOUT).await {
                    true => vec![Control::CloseStdout.into()],
                    false => Vec::new(),
                },
            };
            for frame in frames {
                // The process may have exited, and only its output can tell.
                let _ = sender.send(frame).await;
            }
        }
    };
    let outward = async {
        loop {
            match receiver.next().await.map_err(lost)? {
                Frame::Stdout(data) => channel.send(data).await,
                Frame::Stderr(data) => channel.send_stderr(data).await,
                // As with sshd, the status does not wait for what the command left running.
                Frame::Control(Control::Status { returncode }) => report(channel, returncode).await,
                Frame::Control(Control::Exit(exit)) => return Ok(Some(exit.returncode)),
                Frame::Control(Control::Error(error)) => {
                    return Err(ApiError::new(Reason::NotStarted, error.message));
                }
                _ => {}
            }
        }
    };
    tokio::select! {
        outcome = outward => outcome,
        () = inward => Ok(None),
    }
}

async fn transfer(channel: &Channel, input: &mut Input) -> Outcome {
    let (stream, _slot) = channel.context.open(&RAW_SFTP, &()).await?;
    let (from, to) = tokio::io::split(stream);
    let inward = async {
        match channel.copy_in(input, to).await {
            Ok(true) => channel.closed(input).await,
            Ok(false) => {}
            // The replies that did arrive go first, and end in the same error.
            Err(_) => pending().await,
        }
    };
    tokio::select! {
        sent = channel.copy_out(from) => sent.map(|()| Some(0)).map_err(lost),
        () = inward => Ok(None),
    }
}

fn frames(message: ChannelMsg, has_terminal: bool) -> Vec<Frame> {
    let control = match message {
        ChannelMsg::Data { data } => {
            let piece = |piece| Frame::Stdin(Bytes::slice_ref(&data, piece));
            return data.chunks(PIECE).map(piece).collect();
        }
        // As with sshd, a terminal stays open when the client's input ends.
        ChannelMsg::Eof if !has_terminal => Control::Eof,
        ChannelMsg::WindowChange {
            col_width,
            row_height,
            ..
        } if has_terminal => {
            let (cols, rows) = size(col_width, row_height);
            Control::Resize { cols, rows }
        }
        ChannelMsg::Signal { signal } => {
            let signal = match signal {
                Sig::Custom(name) => name,
                named => format!("{named:?}"),
            };
            if !SIGNALS.split(' ').any(|known| known == signal) {
                return Vec::new();
            }
            Control::Signal { signal }
        }
        _ => return Vec::new(),
    };
    vec![Frame::Control(control)]
}

/// A client that has no terminal of its own sends zeros.
fn size(cols: u32, rows: u32) -> (u16, u16) {
    let fit = |given: u32, usual| match given {
        0 => usual,
        _ => given.try_into().unwrap_or(u16::MAX),
    };
    let usual = Pty::default();
    (fit(cols, usual.cols), fit(rows, usual.rows))
}

/// Tells the client how the command ended, unless it has been told.
async fn report(channel: &Channel, returncode: i32) {
    if channel.audit.returncode.set(returncode).is_ok() {
        send_status(channel, returncode).await;
    }
}

async fn send_status(channel: &Channel, returncode: i32) {
    let (output, connection) = (&channel.output, &channel.context.connection);
    // These fail only when the client has left.
    if let Ok(status) = returncode.try_into() {
        let _ = output.exit_status(status).await;
    } else {
        let number = returncode.unsigned_abs() as usize;
        let name = SIGNALS.split(' ').nth(number - 1);
        let signal = Sig::Custom(name.map_or_else(|| number.to_string(), str::to_owned));
        let (message, language) = Default::default();
        let told = connection.exit_signal_request(output.id(), signal, false, message, language);
        let _ = told.await;
    }
}
