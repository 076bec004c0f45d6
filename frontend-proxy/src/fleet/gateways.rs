//! Granting an instance its part of the gateway.

use std::time::Duration;

use tokio::time::timeout;
use towline_shared::api::Feature;
use towline_shared::api::gateway::Gateway;
use towline_shared::{ApiError, InstanceId, Reason};

use super::{Fleet, not_found};
use crate::auth::Caller;

/// An executor that takes longer is told by the node that holds its tunnel.
const TELLING_TIME: Duration = Duration::from_secs(5);

impl Fleet {
    pub(crate) async fn set_gateway(
        &self,
        caller: &Caller,
        id: InstanceId,
        asked: &Gateway,
    ) -> Result<Gateway, ApiError> {
        let record = self.record(caller, id).await?;
        let grant = self.gateway.check(&record.tenant, asked)?;
        if let Some(life) = &record.launch {
            self.check_network(&grant, &life.engine, life.is_isolated)
                .await?;
        }
        if !grant.is_empty() {
            self.sandboxes.require_now(id, Feature::LISTENERS).await?;
        }
        if !self.registry.set_gateway(id, &grant).await? {
            return Err(not_found(id));
        }
        self.apply_gateway(id).await;
        Ok(grant)
    }

    /// As it is to be stored for something new.
    pub(super) fn checked_gateway(
        &self,
        tenant: &str,
        asked: Option<Gateway>,
    ) -> Result<Option<Gateway>, ApiError> {
        asked
            .map(|asked| self.gateway.check(tenant, &asked))
            .transpose()
    }

    /// Returns once the next command will have the variables, or the executor has no tunnel.
    pub(super) async fn apply_gateway(&self, id: InstanceId) {
        self.registry.tell_of_gateway(id).await;
        if self.sandboxes.boot_id(id).await.is_some() {
            let _ = timeout(TELLING_TIME, self.gateway.configure(id)).await;
        }
    }

    /// Refuses a gateway for a container whose loopback is not its own.
    pub(super) async fn check_network(
        &self,
        grant: &Gateway,
        engine: &str,
        is_isolated: bool,
    ) -> Result<(), ApiError> {
        if grant.is_empty() || is_isolated {
            return Ok(());
        }
        match self.registry.engine_limits(engine).await?.no_gateway {
            Some(cause) => Err(ApiError::new(Reason::NotSupported, cause)),
            None => Ok(()),
        }
    }
}
