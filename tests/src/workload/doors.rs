//! What an instance is given before a workload starts: a preview, a gateway and a pass for E2B's API.

use std::net::SocketAddr;

use reqwest::Method;
use serde_json::json;

use super::Origin;
use super::origin::Notes;
use crate::Instance;
use crate::e2b::{Connected, Door};
use crate::preview::Link;

#[derive(Clone)]
pub struct Doors {
    pub(super) link: Link,
    pub(super) e2b: Connected,
    pub(super) origin: SocketAddr,
    pub(super) notes: Notes,
}

impl Doors {
    /// The instance's frontend must have the origin's [flags](Origin::flags).
    pub async fn open(instance: &Instance, origin: &Origin) -> Self {
        let gateway = json!({"services": ["origin"], "hosts": [origin.address.to_string()]});
        let grant = instance.call(Method::PUT, "/gateway").json(gateway);
        grant.await.ok();
        let api = &instance.api;
        let door = Door::of_caller(api).await;
        Self {
            link: Link::to(instance, origin.address.port()).await,
            e2b: door.connect(api.token(), &instance.id).await,
            origin: origin.address,
            notes: origin.notes.clone(),
        }
    }
}
