mod ask;
mod client;
mod commands;
mod console;
mod copy;
mod dev;
mod files;
mod forward;
mod login;
mod manage;
mod mcp;
mod options;
mod output;
mod ports;
mod preview;
mod process;
mod remote;
mod server;
mod signals;
mod ssh;
mod top;

use std::process::ExitCode;

use clap::FromArgMatches;
use towline_shared::Reason;

use self::client::has_reason;
use self::commands::{Command, CommandLine};

/// What a shell reports for a program that SIGPIPE has ended.
const CLOSED_PIPE: u8 = 141;

/// As in `ssh`, to tell a failure to run a command from the command's own.
const NOT_RUN: u8 = 255;
const NOT_FOUND: u8 = 127;

fn main() -> ExitCode {
    let line = CommandLine::from_arg_matches(&CommandLine::definition().get_matches())
        .unwrap_or_else(|error| error.exit());
    let passes_on_a_code = matches!(&line.command, Command::Client(it) if it.passes_on_a_code());
    run(line).unwrap_or_else(|error| {
        if output::is_closed_pipe(&error) {
            return CLOSED_PIPE.into();
        }
        output::failure(&error);
        match passes_on_a_code {
            true if has_reason(&error, Reason::ProgramNotFound) => NOT_FOUND.into(),
            true => NOT_RUN.into(),
            false => ExitCode::FAILURE,
        }
    })
}

fn run(CommandLine { command, options }: CommandLine) -> anyhow::Result<ExitCode> {
    match command {
        Command::Dev(arguments) => return dev::run(*arguments),
        Command::Login { address } => block_on(login::login(&address, &options))?,
        Command::Logout => login::logout()?,
        Command::Completions { shell } => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(
                shell,
                &mut CommandLine::definition(),
                "towline",
                &mut script,
            );
            output::write(&script)?;
        }
        Command::Mcp(arguments) => return block_on(arguments.run(&options)),
        Command::Client(command) => return block_on(command.run(&options)),
    }
    Ok(ExitCode::SUCCESS)
}

/// Connections and signals are served by a second thread, so `work` may block on a disk or a pipe.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let result = runtime.block_on(work);
    // A thread may be waiting for input that will never come.
    runtime.shutdown_background();
    result
}
