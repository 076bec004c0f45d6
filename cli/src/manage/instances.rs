//! Instances, from creating them to deleting them.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use towline_shared::units::parse_duration;

use crate::client::{self, Client, Request, read_json};
use crate::commands::parse_pair;
use crate::output::{self, Format, cell, clean, text};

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
    #[arg(long, ignore_case = true, value_parser = ["pending", "running", "disconnected", "failed"])]
    status: Option<String>,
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
        let body = json!({
            "name": self.name,
            "namespace": self.namespace,
            "labels": BTreeMap::from_iter(self.label),
            "ttl": self.ttl.map(|ttl| ttl.as_secs_f64()),
            "runtime_spec": self.image.as_ref().map(|image| json!({"rootfs": {"imageurl": image}})),
        });
        let answer = read_json(
            client
                .request(Method::POST, "/api/agent")
                .json(&body)
                .begin_patiently()
                .await?,
        )
        .await?;
        let id = text(&answer["instance_id"]);
        if self.image.is_some() {
            return Ok(format.print(&answer, &id)?);
        }
        print_join(
            format,
            &answer,
            &format!("Created {}.", self.name.unwrap_or(id)),
        )
    }
}

/// Standard output is the join string alone, for `TOWLINE_JOIN=$(…)`.
pub(super) fn print_join(format: Format, answer: &Value, done: &str) -> anyhow::Result<()> {
    if format == Format::Text {
        output::note(&format!(
            "{done} Start towline-executor in the sandbox with TOWLINE_JOIN set to this secret, which is shown only once:"
        ));
    }
    Ok(format.print(answer, &text(&answer["join"]))?)
}

impl List {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let mut filters = vec![
            ("status", self.status.map(|it| it.to_lowercase())),
            ("namespace", self.namespace),
        ];
        filters.extend(self.label.into_iter().map(|label| ("label", Some(label))));
        let (mut instances, mut after) = (Vec::new(), None);
        loop {
            let page = client
                .request(Method::GET, "/api/agent?limit=1000")
                .query(&filters)
                .query(&[("after", after)])
                .answer()
                .await?;
            after = page["next"].as_str().map(str::to_owned);
            instances.extend(client::list(page, "instances"));
            if after.is_none() {
                break;
            }
        }
        let columns = [
            ("NAME", "name"),
            ("STATUS", "status"),
            ("ID", "instance_id"),
            ("CREATED", "created_at"),
            ("LABELS", "labels"),
        ];
        Ok(format.table(
            &instances,
            &columns,
            "No instances. `towline create NAME` makes one.",
        )?)
    }
}

impl Info {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let answer = client
            .instance(&self.name)
            .await?
            .request(Method::GET, "")
            .answer()
            .await?;
        if format == Format::Json {
            return Ok(output::json(&answer["instance"])?);
        }
        let fields = answer["instance"].as_object().into_iter().flatten();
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
        let request = client
            .instance(&self.name)
            .await?
            .request(Method::POST, "/renew");
        let answer = request
            .query(&[("ttl", self.ttl.map(|ttl| ttl.as_secs_f64()))])
            .answer()
            .await?;
        let end = if self.forever {
            "it is deleted".to_owned()
        } else {
            cell("expires_at", &answer["expires_at"])
        };
        Ok(format.print(&answer, &format!("{} lives until {end}", self.name))?)
    }
}

impl Rotate {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let answer = client
            .instance(&self.name)
            .await?
            .request(Method::POST, "/rotate")
            .answer()
            .await?;
        print_join(format, &answer, "The old join string no longer works.")
    }
}

impl Delete {
    pub(crate) async fn run(self, client: &Client) -> anyhow::Result<()> {
        for name in &self.names {
            client
                .instance(name)
                .await?
                .request(Method::DELETE, "")
                .answer()
                .await?;
            output::note(&format!("Deleted {name}."));
        }
        Ok(())
    }
}
