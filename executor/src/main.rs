use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use towline_executor::{Executor, Exit, Route};
use towline_shared::{JoinString, daemon, settings};

const JOIN_VARIABLE: &str = "TOWLINE_JOIN";

/// Runs in a sandbox and serves it to a Towline frontend over one outbound connection.
///
/// The join string comes from TOWLINE_JOIN or from --join-file.
#[derive(clap::Parser)]
#[command(name = "towline-executor", version)]
struct Arguments {
    /// A file that holds the join string
    #[arg(long, value_name = "FILE")]
    join_file: Option<PathBuf>,
    #[command(flatten)]
    executor: towline_executor::Settings,
    #[command(flatten)]
    daemon: daemon::Settings,
}

fn main() -> ExitCode {
    daemon::finish("towline-executor", run())
}

fn run() -> anyhow::Result<ExitCode> {
    let arguments: Arguments = settings::load()?;
    let join = read_join(arguments.join_file)?;
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.max_blocking_threads(towline_executor::DISK_THREADS);
    daemon::run(&arguments.daemon, runtime, async |stop| {
        let executor = Executor::new(arguments.executor)?;
        Ok(
            match executor.run(&join, Route::ByEnvironment, stop).await? {
                Exit::Stopped | Exit::Deleted => ExitCode::SUCCESS,
                Exit::Replaced => ExitCode::from(3),
            },
        )
    })
}

fn read_join(file: Option<PathBuf>) -> anyhow::Result<JoinString> {
    const WHERE_FROM: &str = "it is the `join` in the frontend's answer to POST /api/agent";
    let (text, source) = match (file, std::env::var(JOIN_VARIABLE)) {
        (Some(file), _) => {
            let source = file.display().to_string();
            let text = std::fs::read_to_string(file);
            (
                text.with_context(|| format!("cannot read the join file {source}"))?,
                source,
            )
        }
        (None, Ok(text)) if !text.is_empty() => (text, JOIN_VARIABLE.to_owned()),
        (None, _) => bail!("no join string: set {JOIN_VARIABLE} or --join-file; {WHERE_FROM}"),
    };
    text.parse().or_else(|cause| {
        bail!("the join string in {source} is not valid: {cause}. Copy it whole; {WHERE_FROM}")
    })
}
