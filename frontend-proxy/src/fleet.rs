//! Instances as a whole: what the registry keeps of them, joined with their live tunnels.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::{Instant, timeout_at};
use towline_shared::tunnel::Goodbye;
use towline_shared::tunnel::handshake::Feature;
use towline_shared::units::show_duration;
use towline_shared::{ApiError, Fingerprint, InstanceId, JoinString, Secret};

use crate::auth::Caller;
use crate::registry::{Cursor, Description, Record, Registry, Search};
use crate::tunnels::{Authority, Lease, Tunnel, Tunnels};

pub(crate) struct Fleet {
    registry: Registry,
    tunnels: Arc<Tunnels>,
    advertised: String,
    authority: Fingerprint,
    tunnel_wait: Duration,
}

/// An instance as callers see it.
#[derive(Debug, Serialize)]
pub(crate) struct Instance {
    #[serde(flatten)]
    pub(crate) record: Record,
    pub(crate) status: Status,
    status_reason: Option<&'static str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Status {
    Pending,
    Running,
    Disconnected,
    Failed,
}

impl Fleet {
    pub(crate) fn new(
        registry: Registry,
        tunnels: Arc<Tunnels>,
        advertised: String,
        authority: &Authority,
        tunnel_wait: Duration,
    ) -> Self {
        let authority = authority.fingerprint();
        Self {
            registry,
            tunnels,
            advertised,
            authority,
            tunnel_wait,
        }
    }

    pub(crate) async fn create(
        &self,
        tenant: &str,
        description: &Description,
    ) -> Result<JoinString, ApiError> {
        let join = self.join_string(InstanceId::random());
        self.registry
            .insert(join.instance, tenant, description, &join.secret)
            .await?;
        Ok(join)
    }

    pub(crate) async fn get(&self, caller: &Caller, id: InstanceId) -> Result<Instance, ApiError> {
        let record = self.registry.get(id).await?;
        let record = record.filter(|record| caller.reaches(id, &record.tenant));
        Ok(self.with_status(record.ok_or_else(|| not_found(id))?))
    }

    /// Up to `limit` instances that match `search` and `keep`, oldest first, and where more follow.
    pub(crate) async fn list(
        &self,
        mut search: Search<'_>,
        limit: usize,
        keep: impl Fn(&Instance) -> bool,
    ) -> Result<(Vec<Instance>, Option<Cursor>), ApiError> {
        const BATCH: usize = 256;
        let mut found = Vec::new();
        while found.len() <= limit {
            let batch = self.registry.search(&search, BATCH).await?;
            search.after = batch.get(BATCH - 1).map(Record::cursor);
            found.extend(
                batch
                    .into_iter()
                    .map(|record| self.with_status(record))
                    .filter(&keep),
            );
            if search.after.is_none() {
                break;
            }
        }
        let more = found.len() > limit;
        found.truncate(limit);
        let next = found
            .last()
            .filter(|_| more)
            .map(|last| last.record.cursor());
        Ok((found, next))
    }

    pub(crate) async fn delete(&self, caller: &Caller, id: InstanceId) -> Result<(), ApiError> {
        self.get(caller, id).await?;
        if !self.registry.delete(id).await? {
            return Err(not_found(id));
        }
        self.tunnels.dismiss(id, Goodbye::Deleted).await;
        Ok(())
    }

    pub(crate) async fn rotate(
        &self,
        caller: &Caller,
        id: InstanceId,
    ) -> Result<JoinString, ApiError> {
        self.get(caller, id).await?;
        self.replace_secret(id).await
    }

    /// The registry keeps no secret, so an instance that exists gets a new one.
    pub(crate) async fn provide(&self, tenant: &str, name: &str) -> Result<JoinString, ApiError> {
        let description = Description {
            name: Some(name.to_owned()),
            ..Description::default()
        };
        let search = Search {
            tenant: Some(tenant),
            name: Some(name),
            namespace: Some(&description.namespace),
            after: None,
        };
        match self.registry.search(&search, 1).await?.first() {
            Some(record) => self.replace_secret(record.instance_id).await,
            None => self.create(tenant, &description).await,
        }
    }

    /// A stream to the instance's executor, after waiting for a tunnel and for room on it. For a
    /// connected instance this does not touch the registry.
    pub(crate) async fn lease(
        &self,
        caller: &Caller,
        id: InstanceId,
        feature: Feature,
    ) -> Result<Lease, ApiError> {
        let deadline = Instant::now() + self.tunnel_wait;
        let unavailable = |reason, what| {
            let wait = show_duration(self.tunnel_wait);
            let message =
                format!("instance {id} has had {what} for {wait}; the request did not run");
            ApiError::new(StatusCode::SERVICE_UNAVAILABLE, reason, message)
        };
        loop {
            let tunnel = timeout_at(deadline, self.tunnel(caller, id)).await;
            let tunnel = tunnel.map_err(|_| unavailable("no_tunnel", "no tunnel"))??;
            tunnel.require(feature)?;
            let lease = timeout_at(deadline, tunnel.lease()).await;
            // A tunnel that ends before the request is sent costs only more waiting.
            if let Some(lease) =
                lease.map_err(|_| unavailable("no_free_stream", "no free stream"))?
            {
                return Ok(lease);
            }
        }
    }

    async fn tunnel(&self, caller: &Caller, id: InstanceId) -> Result<Arc<Tunnel>, ApiError> {
        loop {
            match self.tunnels.find(id) {
                Ok(tunnel) if caller.reaches(id, tunnel.tenant()) => return Ok(tunnel),
                Ok(_) => return Err(not_found(id)),
                Err(absence) => {
                    self.get(caller, id).await?;
                    absence.ended().await;
                }
            }
        }
    }

    async fn replace_secret(&self, id: InstanceId) -> Result<JoinString, ApiError> {
        let join = self.join_string(id);
        if !self.registry.set_secret(id, &join.secret).await? {
            return Err(not_found(id));
        }
        self.tunnels.dismiss(id, Goodbye::Rotated).await;
        Ok(join)
    }

    fn join_string(&self, instance: InstanceId) -> JoinString {
        JoinString {
            address: self.advertised.clone(),
            instance,
            secret: Secret::random(),
            authority: self.authority.clone(),
        }
    }

    fn with_status(&self, mut record: Record) -> Instance {
        let (status, status_reason) = match (self.tunnels.get(record.instance_id), record.last_seen)
        {
            (Some(tunnel), _) => {
                record.last_seen = Some(Timestamp::now() - tunnel.silence());
                record.executor_version = Some(tunnel.version().to_owned());
                (Status::Running, None)
            }
            (None, Some(_)) => (Status::Disconnected, Some("its executor has no tunnel")),
            (None, None) => (Status::Pending, Some("no executor has joined yet")),
        };
        Instance {
            record,
            status,
            status_reason,
        }
    }
}

/// The same for an instance that is unknown, deleted or someone else's.
pub(crate) fn not_found(id: impl std::fmt::Display) -> ApiError {
    let message = format!("instance not found: {id}");
    ApiError::new(StatusCode::NOT_FOUND, "instance_not_found", message)
}

impl FromStr for Status {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        clap::ValueEnum::from_str(text, true)
            .map_err(|_| "expected pending, running, disconnected or failed")
    }
}
