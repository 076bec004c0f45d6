//! Instances, from listing them to deleting them.

use std::time::{Duration, Instant};

use serde_json::Value;
use towline_shared::api::instances::{
    self, Instance, InstanceFilter, InstanceStatus, Joined, OneInstance, Renewal, Renewed,
};
use towline_shared::api::{Endpoint, Reason, Ttl};
use towline_shared::units::parse_duration;

use crate::client::{Client, DISK_TIMEOUT, field, has_reason};
use crate::output::{self, Format, cell, clean, column, show};

/// Before a stop or start that is still under way is asked for again.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct List {
    #[command(flatten)]
    filter: Filter,
}

#[derive(clap::Args)]
pub(crate) struct Filter {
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
pub(crate) struct Names {
    /// Names or IDs
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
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

impl From<Filter> for InstanceFilter {
    fn from(filter: Filter) -> Self {
        Self {
            status: filter.status,
            namespace: filter.namespace,
            label: filter.label,
            ..Self::default()
        }
    }
}

impl List {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let rows = client.instances(self.filter.into()).await?;
        let columns = [
            column("NAME", field!(Instance.name)),
            column("STATUS", field!(Instance.status)),
            column("ID", field!(Instance.instance_id)),
            column("CREATED", field!(Instance.created_at)),
            column("ACTIVE", field!(Instance.last_activity)),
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

impl Names {
    pub(crate) async fn stop(self, client: &Client, format: Format) -> anyhow::Result<()> {
        self.change(client, format, instances::STOP, "Stopped")
            .await
    }

    pub(crate) async fn start(self, client: &Client, format: Format) -> anyhow::Result<()> {
        self.change(client, format, instances::START, "Started")
            .await
    }

    async fn change(
        self,
        client: &Client,
        format: Format,
        endpoint: Endpoint<(), (), OneInstance>,
        done: &str,
    ) -> anyhow::Result<()> {
        for name in &self.names {
            let (instance, began) = (client.instance(name).await?, Instant::now());
            let is_under_way = |error: &anyhow::Error| {
                has_reason(error, Reason::LauncherTimeout) && began.elapsed() < DISK_TIMEOUT
            };
            let answer = loop {
                match instance.call(endpoint).slow().answer().await {
                    Err(error) if is_under_way(&error) => tokio::time::sleep(PAUSE).await,
                    answer => break answer?,
                }
            };
            match format {
                Format::Json => output::json(answer.part(field!(OneInstance.instance)).json())?,
                Format::Text => output::note(&format!("{done} {name}.")),
            }
        }
        Ok(())
    }

    pub(crate) async fn delete(self, client: &Client) -> anyhow::Result<()> {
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
