//! An instance's gateway: what it may reach through the frontend.

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use towline_shared::api::gateway::{self, Gateway, OneGateway};
use towline_shared::api::instances::Instance;

use crate::client::{Client, field};
use crate::output::{self, Format};

/// The options that ask for a gateway.
#[derive(clap::Args)]
#[group(id = "grant")]
pub(crate) struct Grant {
    /// One of the operator's services, which the sandbox may use without its key. May be repeated
    #[arg(long, value_parser = NonEmpty::new(), value_name = "NAME", help_heading = "Gateway")]
    service: Vec<String>,
    /// What its proxy may reach: HOST or '*.DOMAIN', with an optional :PORT. May be repeated
    #[arg(long, value_parser = NonEmpty::new(), help_heading = "Gateway")]
    host: Vec<String>,
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the services and hosts that an instance may reach
    Show {
        /// The instance's name or ID
        name: String,
    },
    /// Replace them all, at once
    #[command(mut_group("grant", |group| group.required(true)))]
    Set {
        /// The instance's name or ID
        name: String,
        #[command(flatten)]
        grant: Grant,
    },
    /// Take them all away, and end its connections to them
    Clear {
        /// The instance's name or ID
        name: String,
    },
}

impl Grant {
    /// `None` if neither option was given.
    pub(super) fn asked(self) -> Option<Gateway> {
        let (services, hosts) = (self.service, self.host);
        Some(Gateway { services, hosts }).filter(|asked| !asked.is_empty())
    }
}

impl Command {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let gateway = match self {
            Self::Show { name } => {
                let record = client.describe(client.instance(&name).await?.id).await?;
                record.get(field!(Instance.gateway))?.unwrap_or_default()
            }
            Self::Set { name, grant } => {
                set(client, &name, &grant.asked().unwrap_or_default()).await?
            }
            Self::Clear { name } => set(client, &name, &Gateway::default()).await?,
        };
        if format == Format::Json {
            return Ok(output::json(&serde_json::to_value(gateway)?)?);
        }
        let services = gateway
            .services
            .into_iter()
            .map(|it| ["service".into(), it]);
        let hosts = gateway.hosts.into_iter().map(|it| ["host".into(), it]);
        Ok(output::rows(
            ["KIND", "NAME"],
            services.chain(hosts).collect(),
            "It reaches nothing through the frontend.",
        )?)
    }
}

async fn set(client: &Client, name: &str, asked: &Gateway) -> anyhow::Result<Gateway> {
    let call = client.instance(name).await?.call(gateway::SET);
    let answer = call.json(asked).answer().await?;
    answer.get(field!(OneGateway.gateway))
}
