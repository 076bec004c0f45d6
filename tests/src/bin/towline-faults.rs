//! The fault suite and the soak, which `docs/reliability.md` describes.

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use towline_tests::faults;

/// Breaks Towline's daemons under load, and checks what callers were told against the promises
#[derive(Parser)]
struct Options {
    /// Decides the order of the faults, and the callers' choices
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many faults to inflict, besides a minute's freeze for every 300
    #[arg(long, default_value_t = 1000, value_name = "N")]
    faults: usize,
    /// Instead, only reconnect for this long, and check that nothing has leaked
    #[arg(long, conflicts_with = "faults", value_name = "MINUTES")]
    soak: Option<u32>,
}

// One thread, since a child dies with the thread that started it.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    let passed = match options.soak {
        Some(minutes) => faults::soak(options.seed, Duration::from_secs(60) * minutes).await,
        None => faults::suite(options.seed, options.faults).await,
    };
    ExitCode::from(u8::from(!passed))
}
