//! What surrounds a daemon's work: its log, its runtime, its signals and its last words.

pub mod command_line;
pub mod descriptors;
pub mod supervisor;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;

use crate::{log, memory};

/// Settings of the process as a whole.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Settings {
    /// The least severe lines to log: error, warn, info or debug. Requests are logged at info
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,
}

/// Runs `work` to its end. SIGTERM or SIGINT cancels the token that it is given, and a second
/// signal stops waiting for it.
pub fn run(
    settings: &Settings,
    mut runtime: tokio::runtime::Builder,
    work: impl AsyncFnOnce(CancellationToken) -> anyhow::Result<ExitCode>,
) -> anyhow::Result<ExitCode> {
    memory::keep_buffers();
    log::start(settings.log_level).context("cannot start the log")?;
    descriptors::raise_limit();
    let runtime = runtime.enable_all().build()?;
    let result = runtime.block_on(async {
        tokio::spawn(memory::give_back_now_and_then());
        let stop = CancellationToken::new();
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut next_signal = async || {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        let signals = async {
            next_signal().await;
            tracing::info!("stopping");
            supervisor::stopping();
            stop.cancel();
            next_signal().await;
        };
        tokio::select! {
            result = work(stop.clone()) => result,
            () = signals => Ok(ExitCode::FAILURE),
            never = supervisor::feed_watchdog() => match never {},
        }
    });
    // Dropping the tasks ends child processes and removes temporary files. A thread stuck on a
    // dead disk must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_secs(2));
    log::finish();
    result
}

/// How many tasks this runtime has. A count that only grows is a leak.
pub fn live_tasks() -> usize {
    tokio::runtime::Handle::current()
        .metrics()
        .num_alive_tasks()
}

/// The exit code of `main`, after printing its error with every cause on one line.
pub fn finish(program: &str, result: anyhow::Result<ExitCode>) -> ExitCode {
    result.unwrap_or_else(|error| {
        // In one write, since Podman's `logs --tail` cuts a line that came in pieces.
        let _ = std::io::stderr().write_all(format!("{program}: {error:#}\n").as_bytes());
        ExitCode::FAILURE
    })
}
