//! Making join strings.

use towline_shared::{Fingerprint, InstanceId, JoinString, Secret};

use crate::registry::Registry;
use crate::tunnels::Authority;

#[derive(Clone)]
pub(crate) struct Joins {
    pub(crate) advertised: String,
    authority: Fingerprint,
    key: Secret,
}

impl Joins {
    pub(crate) async fn load(
        registry: &Registry,
        advertised: String,
        authority: &Authority,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            advertised,
            authority: authority.fingerprint(),
            key: registry.secret("joins").await?,
        })
    }

    /// One that no one can make again.
    pub(crate) fn random(&self, instance: InstanceId) -> JoinString {
        self.with(instance, Secret::random())
    }

    /// The same at every node and every time, for a container that is made later, or for a create
    /// that is repeated.
    pub(crate) fn derived(&self, instance: InstanceId) -> JoinString {
        self.with(instance, self.key.derive(&instance.to_string()))
    }

    fn with(&self, instance: InstanceId, secret: Secret) -> JoinString {
        JoinString {
            address: self.advertised.clone(),
            instance,
            secret,
            authority: self.authority.clone(),
            is_shared: false,
        }
    }
}
