//! `console`: the link that opens the console and logs in.

use serde_json::json;
use towline_shared::InstanceId;
use towline_shared::api::frontend;

use crate::client::Client;
use crate::output::{self, Format};
use crate::server::Server;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The name or ID of an instance to open it at
    name: Option<String>,
}

impl Arguments {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let instance = match &self.name {
            Some(name) => Some(client.instance(name).await?.id),
            None => {
                client.call(frontend::LIVENESS).answer().await?;
                None
            }
        };
        let url = link(&client.server, instance);
        format.print(&json!({"url": url}), &url)?;
        if format == Format::Text && client.server.token.is_some() {
            output::note("The link holds your token, so keep it to yourself.");
        }
        Ok(())
    }
}

/// The token is in the fragment, which a browser sends to no server.
pub(crate) fn link(server: &Server, instance: Option<InstanceId>) -> String {
    let token = server.token.iter().map(|token| format!("token={token}"));
    let instance = instance.map(|id| format!("instance={id}"));
    let fields: Vec<_> = token.chain(instance).collect();
    let page = format!("{}/console/#{}", server.url, fields.join("&"));
    page.trim_end_matches('#').to_owned()
}
