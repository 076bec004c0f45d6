//! Many real executors in one process: `bench-swarm JOINS --workspace DIR`.
//!
//! `JOINS` is a file with one join string a line. They share a thread, which leaves the other
//! CPUs to the frontend. The swarm fails as soon as one of them gives up.

use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use clap::Parser;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use towline_executor::{DialMode, Executor, Settings};
use towline_shared::JoinString;

#[derive(Parser)]
struct Arguments {
    joins: PathBuf,
    #[command(flatten)]
    executor: Settings,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let mut swarm = JoinSet::new();
    for line in std::fs::read_to_string(Arguments::parse().joins)?.lines() {
        let join: JoinString = line.parse().map_err(|cause| anyhow!("{cause}"))?;
        let executor = Executor::new(Arguments::parse().executor)?;
        let never = CancellationToken::new();
        swarm.spawn(async move { executor.run(&join, DialMode::Direct, never).await });
    }
    let exit = swarm.join_next().await.context("no join strings")???;
    bail!("an executor gave up: {exit:?}")
}
