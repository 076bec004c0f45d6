//! Snapshots and templates, which `create` starts sandboxes from.

use anyhow::bail;
use indicatif::BinaryBytes;
use towline_shared::InstanceId;
use towline_shared::api::snapshots::{self, NewSnapshot, Snapshot, Snapshots};
use towline_shared::api::templates::{self, Template, Templates};
use towline_shared::limits::MB;

use crate::client::{Client, Received, field};
use crate::output::{self, Format, column, show};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Save a launched sandbox's files and settings, and print the snapshot's ID
    Create {
        /// The instance's name or ID. It goes on running
        instance: String,
        /// What `create --snapshot` will call the snapshot. Without one, it takes the ID
        name: Option<String>,
    },
    /// List snapshots
    List,
    /// Delete snapshots. The sandboxes that were started from them stay
    Delete {
        /// Names or IDs
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
}

impl Command {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        match self {
            Self::Create { instance, name } => {
                let call = client.instance(&instance).await?.call(snapshots::CREATE);
                let answer = call.json(&NewSnapshot { name }).slow().answer().await?;
                let id = answer.get(field!(Snapshot.snapshot_id))?;
                format.print(answer.json(), &id.to_string())?;
            }
            Self::List => {
                let columns = [
                    column("NAME", field!(Snapshot.name)),
                    column("ID", field!(Snapshot.snapshot_id)),
                    column("IMAGE", field!(Snapshot.image)),
                    column("CREATED", field!(Snapshot.created_at)),
                    column("INSTANCE", field!(Snapshot.instance_id)),
                ];
                format.table(
                    &list(client).await?,
                    &columns,
                    "No snapshots. `towline snapshot create INSTANCE` takes one.",
                )?;
            }
            Self::Delete { names } => {
                let all = list(client).await?;
                for name in names {
                    let id = find(&all, &name)?.to_string();
                    let call = client.call_at(snapshots::DELETE, &[&id]);
                    call.slow().answer().await?;
                    output::note(&format!("Deleted {name}."));
                }
            }
        }
        Ok(())
    }
}

async fn list(client: &Client) -> anyhow::Result<Vec<Received<Snapshot>>> {
    let mut answer = client.call(snapshots::LIST).answer().await?;
    Ok(answer.list(field!(Snapshots.snapshots)))
}

fn find(all: &[Received<Snapshot>], name: &str) -> anyhow::Result<InstanceId> {
    let mut named = Vec::new();
    for snapshot in all {
        let id = snapshot.get(field!(Snapshot.snapshot_id))?;
        if name.parse().ok() == Some(id) {
            return Ok(id);
        }
        if snapshot.get(field!(Snapshot.name))?.as_deref() == Some(name) {
            named.push(id);
        }
    }
    match named[..] {
        [id] => Ok(id),
        [] => bail!("there is no snapshot {name:?}; `towline snapshot list` shows them"),
        _ => bail!("several tenants have a snapshot named {name:?}; give the ID of one"),
    }
}

pub(crate) async fn list_templates(client: &Client, format: Format) -> anyhow::Result<()> {
    let mut answer = client.call(templates::LIST).answer().await?;
    let row = |template: &Received<Template>| {
        let memory = u64::from(template.get(field!(Template.memory))?) * MB;
        Ok([
            show(template, field!(Template.name)),
            show(template, field!(Template.image)),
            (f64::from(template.get(field!(Template.cpu))?) / 1000.0).to_string(),
            BinaryBytes(memory).to_string(),
            show(template, field!(Template.warm)),
            show(template, field!(Template.ready)),
            show(template, field!(Template.network)),
            show(template, field!(Template.gateway)),
        ])
    };
    format.table_with(
        &answer.list(field!(Templates.templates)),
        [
            "NAME", "IMAGE", "CPU", "MEMORY", "WARM", "READY", "NETWORK", "GATEWAY",
        ],
        row,
        "No templates. The frontend's operator defines them.",
    )
}
