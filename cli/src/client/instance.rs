//! One instance, found by its name or ID, and the routes into its sandbox.

use anyhow::bail;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use reqwest::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use reqwest::{Method, RequestBuilder, Upgraded};
use serde_json::Value;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use towline_shared::process::MAX_FRAME;
use towline_shared::{InstanceId, websocket};

use super::{Client, Cut, Request, has_reason};
use crate::dev::discovery;
use crate::output::text;

pub(crate) type Socket = WebSocketStream<Upgraded>;

#[derive(Clone)]
pub(crate) struct Instance {
    pub(crate) client: Client,
    pub(crate) id: InstanceId,
}

impl Client {
    pub(crate) async fn instance(&self, name: &str) -> anyhow::Result<Instance> {
        let id = match name.parse() {
            // A name may look like an ID.
            Ok(id) if self.lacks(id).await => self.find(name).await.unwrap_or(id),
            Ok(id) => id,
            Err(_) => self.find(name).await?,
        };
        Ok(Instance {
            client: self.clone(),
            id,
        })
    }

    async fn lacks(&self, id: InstanceId) -> bool {
        let answer = self
            .request(Method::GET, &format!("/api/agent/{id}"))
            .answer()
            .await;
        answer.is_err_and(|error| has_reason(&error, "instance_not_found"))
    }

    async fn find(&self, name: &str) -> anyhow::Result<InstanceId> {
        // A token that is confined to one instance may not list, but says which that is.
        let mut found = match self.confinement() {
            Some(id) => vec![
                self.request(Method::GET, &format!("/api/agent/{id}"))
                    .answer()
                    .await?["instance"]
                    .take(),
            ],
            None => match self
                .request(Method::GET, "/api/agent")
                .query(&[("name", name)])
                .answer()
                .await
            {
                Err(error) if has_reason(&error, "insufficient_scope") => bail!(
                    "this token may not look up names; give the instance's ID in place of {name:?}"
                ),
                answer => super::list(answer?, "instances"),
            },
        };
        found.retain(|instance| instance["name"] == name);
        let url = &self.server.url;
        match &found[..] {
            [one] => Ok(text(&one["instance_id"]).parse()?),
            [] if discovery::running()
                .first()
                .is_some_and(|dev| dev.url != *url) =>
            {
                bail!(
                    "{url} has no instance named {name:?}. For the `towline dev` that is running, add --url dev"
                )
            }
            [] => bail!(
                "{url} has no instance named {name:?}; `towline list` shows those that it has"
            ),
            several => {
                let describe = |it: &Value| {
                    format!(
                        "\n  {} (tenant {}, namespace {})",
                        text(&it["instance_id"]),
                        it["tenant"],
                        it["namespace"]
                    )
                };
                bail!(
                    "several instances are named {name:?}; give the ID of one:{}",
                    several.iter().map(describe).collect::<String>()
                )
            }
        }
    }

    fn confinement(&self) -> Option<InstanceId> {
        let claims = URL_SAFE_NO_PAD
            .decode(self.server.token.as_ref()?.split('.').nth(1)?)
            .ok()?;
        serde_json::from_slice::<Value>(&claims).ok()?["instance"]
            .as_str()?
            .parse()
            .ok()
    }
}

impl Instance {
    pub(crate) fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.client
            .request(method, &format!("/api/agent/{}{route}", self.id))
    }

    pub(crate) async fn websocket(&self, route: &str) -> anyhow::Result<Socket> {
        let request = self
            .request(Method::GET, route)
            .header(CONNECTION, "upgrade")
            .header(UPGRADE, "websocket");
        let response = request
            .header(SEC_WEBSOCKET_VERSION, "13")
            .header(SEC_WEBSOCKET_KEY, generate_key())
            .begin()
            .await?;
        let connection = response.upgrade().await.map_err(|cause| {
            Cut::from(
                "no WebSocket was opened; a proxy on the way must pass them",
                &cause,
            )
        })?;
        let config = websocket::limited_to(MAX_FRAME);
        Ok(WebSocketStream::from_raw_socket(connection, Role::Client, Some(config)).await)
    }
}
