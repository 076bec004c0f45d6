//! `ports`: what listens in a sandbox.

use towline_shared::api::ports::{self, ListeningPort, Ports};

use crate::client::{Client, field};
use crate::output::{self, Format};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The instance's name or ID
    name: String,
}

impl Arguments {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let instance = client.instance(&self.name).await?;
        let mut answer = instance.call(ports::LIST).answer().await?;
        if format == Format::Json {
            let ports = answer.list(field!(Ports.ports));
            return Ok(ports.iter().try_for_each(|it| output::json(it.json()))?);
        }
        let ports = answer.get(field!(Ports.ports))?;
        if ports.is_empty() {
            output::note(&format!("Nothing listens in {}.", self.name));
            return Ok(());
        }
        let headings = ["PORT", "ADDRESS", "REACHABLE", "PID", "PROCESS"];
        let mut rows = vec![headings.map(str::to_owned).to_vec()];
        rows.extend(ports.iter().map(row));
        Ok(output::aligned(&rows)?)
    }
}

fn row(port: &ListeningPort) -> Vec<String> {
    let (pid, name) = match &port.process {
        Some(process) => (process.pid.to_string(), &*process.name),
        None => ("-".to_owned(), "-"),
    };
    let (number, reachable) = (
        port.port.to_string(),
        if port.reachable { "yes" } else { "no" },
    );
    let cells = [&*number, &port.address, reachable, &pid, name];
    cells.map(output::clean).to_vec()
}
