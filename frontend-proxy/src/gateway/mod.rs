//! What a sandbox may reach through the frontend. Every decision is made here, from the operator's file
//! and the instance's record. An executor only listens, and is told nothing secret.

mod addresses;
mod connect;
mod file;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod hosts;
mod rules;
mod service;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::time::sleep;
use towline_shared::api::gateway::{self, CONFIGURE};
use towline_shared::{ApiError, InstanceId, Reason};

pub(crate) use self::connect::connect;
pub(crate) use self::hosts::Target;
pub(crate) use self::rules::{Grant, Reach, Rules};
pub(crate) use self::service::Service;
use crate::auth::Caller;
use crate::ownership;
use crate::registry::Registry;
use crate::sandbox::{Sandbox, Sandboxes};
use crate::tunnels::Tunnels;

pub(crate) struct Gateway {
    file: Option<PathBuf>,
    rules: Mutex<Arc<Rules>>,
    pub(crate) registry: Registry,
    sandboxes: Arc<Sandboxes>,
}

impl Gateway {
    pub(crate) async fn load(
        file: Option<PathBuf>,
        registry: Registry,
        sandboxes: Arc<Sandboxes>,
    ) -> anyhow::Result<Self> {
        let gateway = Self {
            file,
            rules: Mutex::default(),
            registry,
            sandboxes,
        };
        gateway.reload().await?;
        Ok(gateway)
    }

    /// Reads the file and its keys. After an error, the rules from before stay.
    pub(crate) async fn reload(&self) -> anyhow::Result<()> {
        let Some(path) = self.file.clone() else {
            return Ok(());
        };
        let name = path.display().to_string();
        let rules = tokio::task::spawn_blocking(move || file::read(&path)).await?;
        let rules = rules.with_context(|| format!("cannot use the gateway in {name}"))?;
        *self.rules.lock() = Arc::new(rules);
        self.registry.hear_of_gateway(None);
        tracing::info!("gateway loaded");
        Ok(())
    }

    pub(crate) fn rules(&self) -> Arc<Rules> {
        self.rules.lock().clone()
    }

    /// `asked` as it is to be stored, if the tenant may have all of it.
    pub(crate) fn check(
        &self,
        tenant: &str,
        asked: &gateway::Gateway,
    ) -> Result<gateway::Gateway, ApiError> {
        if self.file.is_none() && !asked.is_empty() {
            let message = "this frontend has no gateway: see --gateway";
            return Err(rules::forbidden(message.to_owned()));
        }
        self.rules().check(tenant, asked)
    }

    pub(crate) async fn grant(&self, id: InstanceId) -> Result<Grant, ApiError> {
        let record = ownership::record(&self.registry, &Caller::frontend(), id).await?;
        Ok(Grant {
            tenant: record.tenant,
            asked: record.description.gateway.unwrap_or_default(),
            is_isolated: record.launch.is_some_and(|life| life.is_isolated),
        })
    }

    /// Tells the executor what to listen for and which variables to set.
    pub(crate) async fn configure(&self, id: InstanceId) -> Result<Grant, ApiError> {
        let (sandbox, mut told) = (self.sandbox(id), None);
        // Another request may have told it of a later change first, so each checks again afterwards.
        loop {
            let grant = self.grant(id).await?;
            let wanted = self.rules().configuration(&grant);
            if told.as_ref() == Some(&wanted) {
                return Ok(grant);
            }
            let answer = sandbox.call(&CONFIGURE, &[], &(), HeaderMap::new(), &wanted);
            let answer = answer.await?;
            answer.map_err(|refusal| ApiError::new(Reason::RefusedBySandbox, refusal.message))?;
            told = Some(wanted);
        }
    }

    pub(crate) fn sandbox(&self, id: InstanceId) -> Sandbox {
        self.sandboxes.get(Arc::new(Caller::frontend()), id)
    }

    /// Passes each change on to the tunnel that it concerns, if this node holds that.
    pub(crate) async fn upkeep(&self, tunnels: &Tunnels) -> Infallible {
        let mut changes = self.registry.gateway_changes();
        loop {
            let changed = match changes.next().await {
                Some(id) => vec![id],
                None => loop {
                    match self.registry.with_gateway().await {
                        Ok(all) => break all,
                        Err(_) => sleep(Duration::from_secs(1)).await,
                    }
                },
            };
            changed
                .into_iter()
                .for_each(|id| tunnels.note_new_gateway(id));
        }
    }
}
