mod dev;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use towline_shared::{daemon, settings};

/// Gets files, prompts and shells into sandboxes that accept no inbound connection.
#[derive(clap::Parser)]
#[command(name = "towline", version)]
enum Command {
    /// Run a frontend and one executor on this machine, joined by a real tunnel
    Dev(dev::Arguments),
}

fn main() -> ExitCode {
    let command = Command::command().mut_subcommand("dev", settings::with_environment);
    let command =
        Command::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit());
    let result = match command {
        Command::Dev(arguments) => dev::run(arguments),
    };
    daemon::finish("towline", result)
}
