//! `e2b-env`: the variables that point E2B's SDKs at a frontend.

use anyhow::anyhow;
use reqwest::Url;
use serde_json::json;
use towline_shared::api::e2b::key_of;
use towline_shared::api::frontend::{E2B, E2bListener};

use crate::client::{Client, field};
use crate::output::{self, Format};
use crate::server::parse_url;

#[derive(clap::Args)]
pub(crate) struct Env {
    /// Where E2B's API is reached, if that is not the frontend's own host and its e2b_listen port
    #[arg(long, value_name = "URL")]
    e2b_url: Option<String>,
}

impl Env {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let answer = client.call(E2B).answer().await?;
        let url = match &self.e2b_url {
            Some(given) => parse_url(given)?,
            None => {
                let mut url = Url::parse(&client.server.url)?;
                url.set_port(Some(answer.get(field!(E2bListener.port))?))
                    .map_err(|()| anyhow!("the frontend's URL can have no port"))?;
                url.origin().ascii_serialization()
            }
        };
        // The SDKs insist on a key, even where the frontend takes no tokens.
        let key = key_of(client.server.token.as_deref().unwrap_or("none"));
        let variables = [
            ("E2B_API_URL", &url),
            ("E2B_SANDBOX_URL", &url),
            ("E2B_API_KEY", &key),
        ];
        let (mut object, mut lines) = (json!({}), String::new());
        for (name, value) in variables {
            object[name] = json!(value);
            lines += &format!("export {name}={}\n", shlex::try_quote(value)?);
        }
        match format {
            Format::Json => Ok(output::json(&object)?),
            Format::Text => Ok(output::write(lines.as_bytes())?),
        }
    }
}
