//! `preview`: links that open a sandbox's port in a browser.

use std::num::NonZeroU16;
use std::time::Duration;

use anyhow::{Context, bail};
use towline_shared::api::ports::{self, ListeningPort, Ports};
use towline_shared::api::previews::{self, NewPreview, Preview, Previews};
use towline_shared::api::{Reason, Ttl};
use towline_shared::units::parse_duration;
use uuid::Uuid;

use crate::client::{Client, InstanceClient, field, has_reason};
use crate::output::{self, Format, column};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The instance's name or ID
    name: String,
    /// The app's port [default: the only one that listens, or the only one of a running command]
    port: Option<NonZeroU16>,
    /// How long the link works [default: 24h]
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    ttl: Option<Duration>,
    /// Let anyone in, with no secret in the link
    #[arg(long)]
    public: bool,
    /// Make no link, and list the instance's previews
    #[arg(long, conflicts_with_all = ["port", "ttl", "public"])]
    list: bool,
    /// Make no link, and end this preview
    #[arg(long, value_name = "ID", conflicts_with_all = ["port", "ttl", "public", "list"])]
    delete: Option<Uuid>,
}

impl Arguments {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let instance = client.instance(&self.name).await?;
        match self.delete {
            Some(id) => {
                let call = instance.call_at(previews::DELETE, &[&id.to_string()]);
                call.answer().await.map(drop)
            }
            None if self.list => list(&instance, format).await,
            None => self.create(&instance, format).await,
        }
    }

    async fn create(self, instance: &InstanceClient, format: Format) -> anyhow::Result<()> {
        let (port, shown) = match self.port {
            Some(port) => (port, port.to_string()),
            None => {
                let found = find_port(instance, &self.name).await?;
                (found.port, describe(&found))
            }
        };
        let body = NewPreview {
            port,
            ttl: self.ttl.map(Ttl),
            public: Some(self.public),
        };
        let answer = instance.call(previews::CREATE).json(&body).answer().await?;
        format.print(answer.json(), &answer.get(field!(Preview.url))?)?;
        if format == Format::Text {
            let until = output::show(&answer, field!(Preview.expires_at));
            output::note(&format!(
                "Anyone with this link can open port {shown} until {until}."
            ));
        }
        Ok(())
    }
}

async fn list(instance: &InstanceClient, format: Format) -> anyhow::Result<()> {
    let mut answer = instance.call(previews::LIST).answer().await?;
    let columns = [
        column("ID", field!(Preview.preview_id)),
        column("PORT", field!(Preview.port)),
        column("PUBLIC", field!(Preview.public)),
        column("EXPIRES", field!(Preview.expires_at)),
        column("URL", field!(Preview.url)),
    ];
    Ok(format.table(
        &answer.list(field!(Previews.previews)),
        &columns,
        "No previews. `towline preview NAME` makes one.",
    )?)
}

/// The only port that a preview can reach, or else the only such port of the executor's descendants.
async fn find_port(instance: &InstanceClient, name: &str) -> anyhow::Result<ListeningPort> {
    let answer = match instance.call(ports::LIST).answer().await {
        Err(error) if has_reason(&error, Reason::ExecutorTooOld) => {
            return Err(error).context("cannot find the port, so give it after the name");
        }
        answer => answer?,
    };
    let listening = answer.get(field!(Ports.ports))?.into_iter();
    let (mut reachable, others): (Vec<_>, Vec<_>) = listening.partition(|it| it.reachable);
    if reachable.iter().filter(|it| it.from_executor).count() == 1 {
        reachable.retain(|it| it.from_executor);
    }
    match reachable.len() {
        1 => Ok(reachable.remove(0)),
        0 if others.is_empty() => {
            bail!(
                "nothing listens in {name}; start the app first, or give the port that it will use"
            )
        }
        0 => bail!(
            "nothing listens in {name} where a preview can reach it; bind the app to 127.0.0.1 or to all addresses:{}",
            lines(&others)
        ),
        _ => bail!(
            "several ports listen in {name}; give one of them after the name:{}",
            lines(&reachable)
        ),
    }
}

fn describe(port: &ListeningPort) -> String {
    match &port.process {
        Some(process) => format!("{} ({})", port.port, output::clean(&process.name)),
        None => port.port.to_string(),
    }
}

fn lines(ports: &[ListeningPort]) -> String {
    let line =
        |it: &ListeningPort| format!("\n  {} on {}", describe(it), output::clean(&it.address));
    ports.iter().map(line).collect()
}
