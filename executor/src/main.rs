mod init;
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
mod nss;
mod pod;
mod threads;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use towline_executor::{DialMode, Executor, Exit};
use towline_shared::{JoinString, daemon, settings};

use crate::init::Role;

const JOIN_VARIABLE: &str = "TOWLINE_JOIN";
const JOIN_CREDENTIAL: &str = "towline.join";

/// Runs in a sandbox and serves it to a Towline frontend over one outbound connection.
///
/// The join string comes from --join-file, TOWLINE_JOIN or the systemd credential towline.join.
#[derive(clap::Parser)]
#[command(name = "towline-executor", version, disable_help_subcommand = true)]
struct Arguments {
    #[command(subcommand)]
    step: Option<pod::Step>,
    /// A file that holds the join string
    #[arg(long, value_name = "FILE")]
    join_file: Option<PathBuf>,
    /// Reach the frontend at this Unix socket, and not at the address in the join string
    #[arg(long, value_name = "FILE")]
    frontend_socket: Option<PathBuf>,
    /// Exit with 75 when stopped by a signal, for a supervisor that must tell that from a deletion
    #[arg(long)]
    supervised: bool,
    #[command(flatten)]
    daemon: daemon::Settings,
    #[command(flatten)]
    executor: towline_executor::Settings,
}

fn main() -> ExitCode {
    daemon::finish("towline-executor", run())
}

fn run() -> anyhow::Result<ExitCode> {
    daemon::command_line::hide_agent();
    let stop_notice = match init::split().context("cannot act as the container's init")? {
        Role::Init(code) => return Ok(code),
        Role::Supervised(notice) => Some(notice),
        Role::Alone => None,
    };
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    nss::use_built_in_modules();
    let arguments: Arguments = settings::load()?;
    if let Some(step) = arguments.step {
        return step.run().map(|()| ExitCode::SUCCESS);
    }
    let join = read_join(arguments.join_file)?;
    towline_shared::memory::use_one_arena();
    let is_supervised = stop_notice.is_some() || arguments.supervised;
    // A second signal drops the work before it returns.
    let mut was_cut_short = true;
    let code = daemon::run(&arguments.daemon, threads::runtime(), async |stop| {
        // Not a task, which would keep its thread and so hold up the exit.
        let reserve = threads::reserve();
        let mut executor = Executor::new(arguments.executor)?;
        if let Some(notice) = stop_notice {
            executor = executor.in_container(move || notice.has_come());
        }
        // Ready without a frontend, so that a boot never waits for the network.
        daemon::supervisor::status("connecting");
        daemon::supervisor::ready();
        let socket = arguments.frontend_socket;
        let mode = socket.map_or(DialMode::ByEnvironment, DialMode::Socket);
        let exit = tokio::select! {
            exit = executor.run(&join, mode, stop) => exit?,
            never = reserve => match never {},
        };
        was_cut_short = false;
        Ok(match exit {
            Exit::Stopped if is_supervised => init::STOPPED.into(),
            Exit::Stopped | Exit::Deleted => ExitCode::SUCCESS,
            Exit::Replaced => ExitCode::from(3),
        })
    })?;
    Ok(match is_supervised && was_cut_short {
        true => init::CUT_SHORT.into(),
        false => code,
    })
}

fn read_join(file: Option<PathBuf>) -> anyhow::Result<JoinString> {
    const WHERE_FROM: &str = "it is the `join` in the frontend's answer to POST /api/agent";
    let variable = std::env::var(JOIN_VARIABLE)
        .ok()
        .filter(|text| !text.is_empty());
    let file = file.or_else(|| credential().filter(|_| variable.is_none()));
    let (text, source) = match (file, variable) {
        (Some(file), _) => {
            let source = file.display().to_string();
            let text = std::fs::read_to_string(file);
            (
                text.with_context(|| format!("cannot read the join file {source}"))?,
                source,
            )
        }
        (None, Some(text)) => (text, JOIN_VARIABLE.to_owned()),
        (None, None) => bail!(
            "no join string: set {JOIN_VARIABLE} or --join-file, or under systemd the credential {JOIN_CREDENTIAL}; {WHERE_FROM}"
        ),
    };
    text.parse().or_else(|cause| {
        bail!("the join string in {source} is not valid: {cause}. Copy it whole; {WHERE_FROM}")
    })
}

/// The file in which systemd has put the join string, if it was given one.
fn credential() -> Option<PathBuf> {
    let directory = std::env::var_os("CREDENTIALS_DIRECTORY")?;
    // In a privileged container whose /run is a private mount, systemd 252 leaves the directory
    // empty and reports nothing. So look where it would have copied the file from, too.
    let places = [Path::new(&directory), Path::new("/etc/credstore")];
    let files = places.map(|place| place.join(JOIN_CREDENTIAL));
    files.into_iter().find(|file| file.exists())
}
