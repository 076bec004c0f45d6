//! One instance, found by its name or ID, and the routes into its sandbox.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::bail;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use towline_shared::InstanceId;
use towline_shared::api::instances::{self, Instance, InstanceFilter, InstancePage, OneInstance};
use towline_shared::api::{self, Endpoint, Reason};

use super::Client;
use super::call::Call;
use super::error::has_reason;
use super::received::{Received, field};
use super::round_trip::RoundTrip;
use crate::server::discovery;

const PAGE_SIZE: Option<NonZeroUsize> = NonZeroUsize::new(1000);

#[derive(Clone)]
pub(crate) struct InstanceClient {
    pub(crate) client: Client,
    pub(crate) id: InstanceId,
    round_trip: RoundTrip,
}

impl Client {
    pub(crate) async fn instance(&self, name: &str) -> anyhow::Result<InstanceClient> {
        let id = match name.parse() {
            // A name may look like an ID.
            Ok(id) if self.is_unknown(id).await => self.find(name).await.unwrap_or(id),
            Ok(id) => id,
            Err(_) => self.find(name).await?,
        };
        Ok(self.instance_by_id(id))
    }

    pub(crate) fn instance_by_id(&self, id: InstanceId) -> InstanceClient {
        InstanceClient {
            client: self.clone(),
            id,
            round_trip: RoundTrip::unknown(),
        }
    }

    pub(crate) async fn describe(&self, id: InstanceId) -> anyhow::Result<Received<Instance>> {
        let answer = self
            .call_at(instances::GET, &[&id.to_string()])
            .answer()
            .await?;
        Ok(answer.part(field!(OneInstance.instance)))
    }

    /// All that match, from every page.
    pub(crate) async fn instances(
        &self,
        mut filter: InstanceFilter,
    ) -> anyhow::Result<Vec<Received<Instance>>> {
        let mut all = Vec::new();
        filter.limit = PAGE_SIZE;
        loop {
            let mut page = self.call(instances::LIST).query(&filter).answer().await?;
            all.extend(page.list(field!(InstancePage.instances)));
            filter.after = page.get(field!(InstancePage.next))?;
            if filter.after.is_none() {
                return Ok(all);
            }
        }
    }

    async fn is_unknown(&self, id: InstanceId) -> bool {
        let answer = self.describe(id).await;
        answer.is_err_and(|error| has_reason(&error, Reason::InstanceNotFound))
    }

    async fn find(&self, name: &str) -> anyhow::Result<InstanceId> {
        // A token that is confined to one instance may not list, but says which that is.
        let filter = InstanceFilter {
            name: Some(name.to_owned()),
            ..Default::default()
        };
        let mut found = match self.instance_of_token() {
            Some(id) => vec![self.describe(id).await?],
            None => match self.call(instances::LIST).query(&filter).answer().await {
                Err(error) if has_reason(&error, Reason::InsufficientScope) => bail!(
                    "this token may not look up names; give the instance's ID in place of {name:?}"
                ),
                answer => answer?.list(field!(InstancePage.instances)),
            },
        };
        found.retain(|instance| instance.json()[field!(Instance.name).name] == name);
        let url = &self.server.url;
        match &found[..] {
            [one] => one.get(field!(Instance.instance_id)),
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
                let mut lines = String::new();
                for it in several {
                    lines += &format!(
                        "\n  {} (tenant {}, namespace {})",
                        it.get(field!(Instance.instance_id))?,
                        it.json()[field!(Instance.tenant).name],
                        it.json()[field!(Instance.namespace).name]
                    );
                }
                bail!("several instances are named {name:?}; give the ID of one:{lines}")
            }
        }
    }

    /// The instance that the token is confined to. The frontend checks the token, and this does not.
    pub(crate) fn instance_of_token(&self) -> Option<InstanceId> {
        #[derive(Deserialize)]
        struct Claims {
            instance: Option<InstanceId>,
        }

        let claims = URL_SAFE_NO_PAD
            .decode(self.server.token.as_ref()?.split('.').nth(1)?)
            .ok()?;
        serde_json::from_slice::<Claims>(&claims).ok()?.instance
    }
}

impl InstanceClient {
    /// The time of the sandbox's quickest answer, once it has given one.
    pub(crate) fn round_trip(&self) -> Option<Duration> {
        self.round_trip.get()
    }

    pub(crate) fn call<Q, B, A>(&self, endpoint: Endpoint<Q, B, A>) -> Call<Q, B, A> {
        self.call_at(endpoint, &[])
    }

    /// With `values` for the placeholders that follow the instance's ID in its path.
    pub(crate) fn call_at<Q, B, A>(
        &self,
        endpoint: Endpoint<Q, B, A>,
        values: &[&str],
    ) -> Call<Q, B, A> {
        if let api::Server::Executor(_) = endpoint.server {
            let path = endpoint.path_in(self.id, values);
            return self
                .client
                .call_path(endpoint, &path)
                .into_sandbox(&self.round_trip);
        }
        self.client
            .call_at(endpoint, &[&[&*self.id.to_string()], values].concat())
    }
}
