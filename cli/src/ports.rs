//! `ports`: what listens in a sandbox.

use towline_shared::api::ports::{self, ListeningPort, Ports};

use crate::client::{Client, Received, field};
use crate::output::{Format, show};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The instance's name or ID
    name: String,
}

impl Arguments {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let instance = client.instance(&self.name).await?;
        let mut answer = instance.call(ports::LIST).answer().await?;
        format.table_with(
            &answer.list(field!(Ports.ports)),
            ["PORT", "ADDRESS", "REACHABLE", "PID", "PROCESS"],
            row,
            &format!("Nothing listens in {}.", self.name),
        )
    }
}

fn row(port: &Received<ListeningPort>) -> anyhow::Result<[String; 5]> {
    let [pid, name] = match port.get(field!(ListeningPort.process))? {
        Some(process) => [process.pid.to_string(), process.name],
        None => ["-"; 2].map(str::to_owned),
    };
    let is_reachable = port.get(field!(ListeningPort.reachable))?;
    Ok([
        show(port, field!(ListeningPort.port)),
        show(port, field!(ListeningPort.address)),
        if is_reachable { "yes" } else { "no" }.to_owned(),
        pid,
        name,
    ])
}
