//! The fault suites and the soak, which `docs/testing.md` describes.

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use towline_tests::faults::{self, lives, power};

/// Breaks Towline's daemons under load, and checks what callers were told against the promises
#[derive(Parser)]
struct Options {
    /// Decides the order of the faults, and the callers' choices
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many faults to inflict. Without --launcher, a minute's freeze is added for every 300
    #[arg(long, default_value_t = 1000, value_name = "N")]
    faults: usize,
    /// Instead, only reconnect for this long, and check that nothing has leaked
    #[arg(
        long,
        group = "mode",
        conflicts_with = "faults",
        value_name = "MINUTES"
    )]
    soak: Option<u32>,
    /// Instead, cut an executor's power this many times, and check its files and sessions
    #[arg(long, group = "mode", conflicts_with = "faults", value_name = "N")]
    power_cuts: Option<usize>,
    /// Have callers stop, wake, snapshot and fork sandboxes, on an engine that the suite starts
    #[arg(long, group = "mode", value_name = "ENGINE", value_parser = ["podman", "docker"])]
    launcher: Option<String>,
    /// Make restarts of that engine one of the faults
    #[arg(long, requires = "launcher", conflicts_with_all = ["soak", "power_cuts"])]
    restart_engine: bool,
}

// One thread, since a child dies with the thread that started it.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    let seed = options.seed;
    let passed = if let Some(minutes) = options.soak {
        faults::soak(seed, Duration::from_secs(60) * minutes).await
    } else if let Some(cuts) = options.power_cuts {
        power::suite(seed, cuts).await
    } else if let Some(engine) = options.launcher {
        let plan = lives::Plan {
            seed,
            faults: options.faults,
            engine,
            restarts_engine: options.restart_engine,
        };
        lives::suite(&plan).await
    } else {
        faults::suite(seed, options.faults).await
    };
    ExitCode::from(u8::from(!passed))
}
