//! `ps`: a sandbox's background processes.

use towline_shared::api::process::{self, Command, Process, Processes};
use towline_shared::text::one_line;

use crate::client::{Client, InstanceClient, Received, field};
use crate::output::{Format, show};

/// The characters of a command that are shown.
const COMMAND_WIDTH: usize = 100;

#[derive(clap::Args)]
pub(crate) struct Ps {
    /// The instance's name or ID
    name: String,
}

impl Ps {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        format.table_with(
            &processes(&client.instance(&self.name).await?).await?,
            ["ID", "STATUS", "COMMAND"],
            row,
            &format!("{} has no background processes.", self.name),
        )
    }
}

/// Oldest first.
pub(super) async fn processes(instance: &InstanceClient) -> anyhow::Result<Vec<Received<Process>>> {
    let mut answer = instance.call(process::LIST).answer().await?;
    Ok(answer.list(field!(Processes.processes)))
}

/// How a process ended, for people.
pub(super) fn ending(returncode: i32, is_out_of_memory: bool, has_timed_out: bool) -> String {
    match returncode {
        _ if has_timed_out => "killed (timeout)".to_owned(),
        _ if is_out_of_memory => "killed (out of memory)".to_owned(),
        ..0 => format!("killed (signal {})", returncode.unsigned_abs()),
        _ => format!("exited ({returncode})"),
    }
}

fn row(process: &Received<Process>) -> anyhow::Result<[String; 3]> {
    let is_out_of_memory = process.get(field!(Process.out_of_memory)).unwrap_or(false);
    let has_timed_out = process.get(field!(Process.timed_out)).unwrap_or(false);
    let status = match process.get(field!(Process.returncode))? {
        Some(returncode) => ending(returncode, is_out_of_memory, has_timed_out),
        None => show(process, field!(Process.status)),
    };
    let command = match process.get(field!(Process.command))? {
        None => "(a login shell)".to_owned(),
        Some(Command::Shell(line)) => line,
        Some(Command::Arguments(words)) => {
            shlex::try_join(words.iter().map(String::as_str)).unwrap_or_else(|_| words.join(" "))
        }
    };
    let id = show(process, field!(Process.process_id));
    Ok([id, status, one_line(&command, COMMAND_WIDTH)])
}
