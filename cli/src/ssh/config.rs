//! `ssh-config`: a `Host` block for each instance.

use std::collections::HashMap;

use serde_json::json;
use towline_shared::api::instances::{Instance, InstanceFilter};
use towline_shared::{InstanceId, Reason};

use super::alias;
use super::settings::Settings;
use crate::client::{Client, Received, field, has_reason};
use crate::output::{self, Format};
use crate::server::Server;

#[derive(clap::Args)]
pub(crate) struct Config {
    /// The instance's name or ID [default: every instance]
    name: Option<String>,
}

struct Host {
    id: InstanceId,
    name: Option<String>,
    /// Whether its name also stands for another instance.
    is_ambiguous: bool,
}

impl Config {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let hosts = match (self.name, client.instance_of_token()) {
            (Some(name), _) => vec![one(client, client.instance(&name).await?.id).await?],
            (None, Some(id)) => vec![one(client, id).await?],
            (None, None) => all(client).await?,
        };
        let settings = Settings::new(&client.server)?;
        for host in &hosts {
            let (id, alias) = (host.id, host.alias());
            let names = alias.map_or(id.to_string(), |alias| format!("{alias} {id}"));
            let lines = settings.lines(id).map(|line| format!("    {line}\n"));
            let block = format!("Host {names}\n{}\n", lines.concat());
            match format {
                Format::Text => output::write(block.as_bytes())?,
                Format::Json => {
                    output::json(&json!({"instance_id": id, "alias": alias, "config": block}))?;
                }
            }
        }
        let Server { url, token } = &client.server;
        if hosts.is_empty() {
            output::note("No instances. `towline create NAME` makes one.");
        } else if token.is_some() && Server::kept_token(url).ok().flatten() != *token {
            output::notice(&format!(
                "The blocks hold no token. Give this one to `towline login {url}`, or have it in TOWLINE_TOKEN wherever ssh runs."
            ));
        }
        Ok(())
    }
}

impl Host {
    fn of(instance: &Received<Instance>) -> anyhow::Result<Self> {
        Ok(Self {
            id: instance.get(field!(Instance.instance_id))?,
            name: instance.get(field!(Instance.name))?,
            is_ambiguous: false,
        })
    }

    /// Tells the user why a name is none.
    fn alias(&self) -> Option<&str> {
        let name = self.name.as_deref()?;
        let cause = alias::check(name).err();
        let Some(cause) = cause.or(self.is_ambiguous.then_some(alias::SHARED)) else {
            return Some(name);
        };
        let id = self.id;
        output::note(&format!(
            "{name:?} gets no alias: {cause}. Use its ID, {id}."
        ));
        None
    }
}

async fn one(client: &Client, id: InstanceId) -> anyhow::Result<Host> {
    let mut host = Host::of(&client.describe(id).await?)?;
    let filter = InstanceFilter {
        name: host.name.clone(),
        ..Default::default()
    };
    if filter.name.is_some() {
        host.is_ambiguous = match client.instances(filter).await {
            Err(error) if has_reason(&error, Reason::InsufficientScope) => false,
            namesakes => namesakes?.len() > 1,
        };
    }
    Ok(host)
}

async fn all(client: &Client) -> anyhow::Result<Vec<Host>> {
    let instances = client.instances(InstanceFilter::default()).await?;
    let hosts = instances.iter().map(Host::of);
    let mut hosts = hosts.collect::<anyhow::Result<Vec<_>>>()?;
    let key = |host: &Host| host.name.as_deref().map(alias::folded);
    let mut counts = HashMap::<_, usize>::new();
    for host in &hosts {
        *counts.entry(key(host)).or_default() += 1;
    }
    for host in &mut hosts {
        host.is_ambiguous = counts[&key(host)] > 1;
    }
    Ok(hosts)
}
