//! Instances, from creating them to deleting them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use towline_shared::api::Ttl;
use towline_shared::api::instances::{
    self, Instance, InstanceFilter, InstanceStatus, Joined, NewInstance, Renewal, Renewed,
};
use towline_shared::api::launch::{Launch, Rootfs, RuntimeSpec};
use towline_shared::units::parse_duration;

use crate::client::{Client, field};
use crate::options::parse_pair;
use crate::output::{self, Format, cell, clean, column, show};

#[derive(clap::Args)]
pub(crate) struct Create {
    /// What other commands will call it. Without one, they take its ID
    name: Option<String>,
    /// Have the frontend start a container from this image, and print the instance's ID
    #[arg(long)]
    image: Option<String>,
    /// Delete it after this long, such as 90m
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    ttl: Option<Duration>,
    /// Names are unique within a namespace
    #[arg(long)]
    namespace: Option<String>,
    /// A label to find it by. May be repeated
    #[arg(short, long, value_parser = parse_pair, value_name = "KEY=VALUE")]
    label: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub(crate) struct List {
    /// Only those with this status
    #[arg(long, ignore_case = true)]
    status: Option<InstanceStatus>,
    /// Only those in this namespace
    #[arg(long)]
    namespace: Option<String>,
    /// Only those with this label. May be repeated
    #[arg(short, long, value_name = "KEY[=VALUE]")]
    label: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct Info {
    /// The instance's name or ID
    name: String,
}

#[derive(clap::Args)]
pub(crate) struct Renew {
    /// The instance's name or ID
    name: String,
    /// Delete it this long from now
    #[arg(long, value_parser = parse_duration, value_name = "TIME", required_unless_present = "forever")]
    ttl: Option<Duration>,
    /// Keep it until it is deleted
    #[arg(long, conflicts_with = "ttl")]
    forever: bool,
}

#[derive(clap::Args)]
pub(crate) struct Rotate {
    /// The instance's name or ID
    name: String,
}

#[derive(clap::Args)]
pub(crate) struct Delete {
    /// Names or IDs
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
}

impl Create {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let launch = Launch {
            runtime_spec: self.image.clone().map(|imageurl| RuntimeSpec {
                rootfs: Rootfs {
                    imageurl,
                    ..Default::default()
                },
                ..Default::default()
            }),
            ..Default::default()
        };
        let body = NewInstance {
            name: self.name.clone(),
            namespace: self.namespace,
            labels: Some(BTreeMap::from_iter(self.label)),
            ttl: self.ttl.map(Ttl),
            rest: serde_json::from_value(serde_json::to_value(launch)?)?,
            ..NewInstance::default()
        };
        let answer = client
            .call(instances::CREATE)
            .json(&body)
            .slow()
            .answer()
            .await?;
        let id = answer.get(field!(Joined.instance_id))?.to_string();
        if self.image.is_some() {
            return Ok(format.print(answer.json(), &id)?);
        }
        let join = answer.get(field!(Joined.join))?;
        let done = format!("Created {}.", self.name.unwrap_or(id));
        print_join(format, answer.json(), &join, &done)
    }
}

/// Standard output is the join string alone, for `TOWLINE_JOIN=$(…)`.
pub(super) fn print_join(
    format: Format,
    answer: &Value,
    join: &str,
    done: &str,
) -> anyhow::Result<()> {
    if format == Format::Text {
        output::note(&format!(
            "{done} Start towline-executor in the sandbox with TOWLINE_JOIN set to this secret, which is shown only once:"
        ));
    }
    Ok(format.print(answer, join)?)
}

impl List {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let filter = InstanceFilter {
            status: self.status,
            namespace: self.namespace,
            label: self.label,
            ..Default::default()
        };
        let rows = client.instances(filter).await?;
        let columns = [
            column("NAME", field!(Instance.name)),
            column("STATUS", field!(Instance.status)),
            column("ID", field!(Instance.instance_id)),
            column("CREATED", field!(Instance.created_at)),
            column("LABELS", field!(Instance.labels)),
        ];
        Ok(format.table(
            &rows,
            &columns,
            "No instances. `towline create NAME` makes one.",
        )?)
    }
}

impl Info {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let id = client.instance(&self.name).await?.id;
        let instance = client.describe(id).await?;
        if format == Format::Json {
            return Ok(output::json(instance.json())?);
        }
        let fields = instance.json().as_object().into_iter().flatten();
        let mut rows: Vec<_> = fields
            .map(|(field, value)| vec![clean(field), cell(field, value)])
            .collect();
        rows.sort();
        rows.push(vec!["frontend".to_owned(), client.server.url.clone()]);
        Ok(output::aligned(&rows)?)
    }
}

impl Renew {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let instance = client.instance(&self.name).await?;
        let renewal = Renewal {
            ttl: self.ttl.map(Ttl),
        };
        let answer = instance
            .call(instances::RENEW)
            .query(&renewal)
            .answer()
            .await?;
        let end = if self.forever {
            "it is deleted".to_owned()
        } else {
            show(&answer, field!(Renewed.expires_at))
        };
        Ok(format.print(answer.json(), &format!("{} lives until {end}", self.name))?)
    }
}

impl Rotate {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let answer = client
            .instance(&self.name)
            .await?
            .call(instances::ROTATE)
            .answer()
            .await?;
        let join = answer.get(field!(Joined.join))?;
        print_join(
            format,
            answer.json(),
            &join,
            "The old join string no longer works.",
        )
    }
}

impl Delete {
    pub(crate) async fn run(self, client: &Client) -> anyhow::Result<()> {
        for name in &self.names {
            client
                .instance(name)
                .await?
                .call(instances::DELETE)
                .answer()
                .await?;
            output::note(&format!("Deleted {name}."));
        }
        Ok(())
    }
}
