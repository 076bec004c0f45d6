//! Instances as a whole: what the registry keeps of them, joined with their live tunnels.

mod join_keys;
mod launched;
mod upkeep;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use towline_shared::api::instances::{Instance, InstanceStatus};
use towline_shared::tunnel::Goodbye;
use towline_shared::{ApiError, Fingerprint, InstanceId, JoinString, Reason, Secret};

use crate::auth::Caller;
use crate::cluster::Cluster;
use crate::launcher::Launcher;
use crate::metrics::Census;
use crate::ownership;
pub(crate) use crate::ownership::not_found;
use crate::registry::{
    Cursor, Description, End, LatestTunnel, News, Phase, Record, Registry, Search,
};
use crate::settings::Limits;
use crate::tunnels::{Authority, Tunnels};

pub(crate) struct Fleet {
    registry: Registry,
    tunnels: Arc<Tunnels>,
    cluster: Option<Arc<Cluster>>,
    advertised: String,
    is_under_prefix: bool,
    authority: Fingerprint,
    launcher: Option<Arc<Launcher>>,
    limits: Limits,
}

impl Fleet {
    pub(crate) fn new(
        registry: Registry,
        tunnels: Arc<Tunnels>,
        cluster: Option<Arc<Cluster>>,
        advertised: String,
        authority: &Authority,
        launcher: Option<Arc<Launcher>>,
        limits: Limits,
    ) -> Self {
        let authority = authority.fingerprint();
        let address = advertised.parse::<towline_shared::TunnelAddress>().ok();
        let prefix = address.and_then(|address| address.prefix);
        Self {
            registry,
            tunnels,
            cluster,
            advertised,
            is_under_prefix: prefix.is_some_and(|prefix| !prefix.is_empty()),
            authority,
            launcher,
            limits,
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
        let record = self.record(caller, id).await?;
        let latest = self
            .latest_in_cluster(std::slice::from_ref(&record))
            .await?;
        Ok(self.with_status(record, &latest))
    }

    async fn record(&self, caller: &Caller, id: InstanceId) -> Result<Record, ApiError> {
        ownership::record(&self.registry, caller, id).await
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
            let latest = self.latest_in_cluster(&batch).await?;
            search.after = batch.get(BATCH - 1).map(Record::cursor);
            found.extend(
                batch
                    .into_iter()
                    .map(|record| (record.cursor(), self.with_status(record, &latest)))
                    .filter(|(_, instance)| keep(instance)),
            );
            if search.after.is_none() {
                break;
            }
        }
        let more = found.len() > limit;
        found.truncate(limit);
        let next = found.last().filter(|_| more).map(|(cursor, _)| *cursor);
        let found = found.into_iter().map(|(_, instance)| instance);
        Ok((found.collect(), next))
    }

    pub(crate) async fn delete(&self, caller: &Caller, id: InstanceId) -> Result<(), ApiError> {
        let record = self.record(caller, id).await?;
        if !self.remove(id, End::Asked).await? {
            return Err(not_found(id));
        }
        // Other deletions leave this to the launcher's next round, so no slow engine holds them up.
        if let (Some(launcher), Some(_)) = (&self.launcher, record.launch) {
            launcher.remove(id).await;
        }
        Ok(())
    }

    pub(crate) async fn renew(
        &self,
        caller: &Caller,
        id: InstanceId,
        until: Option<Timestamp>,
    ) -> Result<(), ApiError> {
        self.record(caller, id).await?;
        self.registry
            .set_expiry(id, until)
            .await?
            .then_some(())
            .ok_or_else(|| not_found(id))
    }

    /// Every deletion goes through here. Whether it was this call that deleted the instance.
    async fn remove(&self, id: InstanceId, end: End) -> Result<bool, ApiError> {
        if !self.registry.delete(id, end).await? {
            return Ok(false);
        }
        tracing::info!(instance = %id, why = ?end, "instance deleted");
        let news = if end == End::Lapsed {
            News::Lapsed { instance: id }
        } else {
            News::Deleted { instance: id }
        };
        self.tell_cluster(id, i64::MAX, &news).await;
        // One that lapses just as its executor comes back must be free to join afresh.
        self.tunnels
            .dismiss(id, (end != End::Lapsed).then_some(Goodbye::Deleted))
            .await;
        Ok(true)
    }

    pub(crate) async fn rotate(
        &self,
        caller: &Caller,
        id: InstanceId,
    ) -> Result<JoinString, ApiError> {
        if self.record(caller, id).await?.launch.is_some() {
            let message = "a launched container cannot take a new join string; delete the instance and create another";
            return Err(ApiError::new(Reason::LaunchedInstance, message));
        }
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

    async fn replace_secret(&self, id: InstanceId) -> Result<JoinString, ApiError> {
        let join = self.join_string(id);
        let epoch = self
            .registry
            .set_secret(id, &join.secret)
            .await?
            .ok_or_else(|| not_found(id))?;
        self.tell_cluster(
            id,
            epoch,
            &News::Rotated {
                instance: id,
                epoch,
            },
        )
        .await;
        self.tunnels.dismiss(id, Some(Goodbye::Rotated)).await;
        Ok(join)
    }

    /// Whether the API's public URL has a path, which an ingress takes off.
    pub(crate) fn is_under_prefix(&self) -> bool {
        self.is_under_prefix
    }

    pub(crate) fn census(&self) -> Census {
        self.tunnels.census()
    }

    pub(crate) fn check_not_stranded(&self) -> Result<(), ApiError> {
        self.cluster
            .as_deref()
            .map_or(Ok(()), Cluster::check_not_stranded)
    }

    pub(crate) async fn drain_tunnels(&self) {
        self.tunnels.seal();
        self.tunnels
            .drain(self.limits.shutdown_grace, self.limits.tunnel_wait)
            .await;
    }

    fn join_string(&self, instance: InstanceId) -> JoinString {
        JoinString {
            address: self.advertised.clone(),
            instance,
            secret: Secret::random(),
            authority: self.authority.clone(),
            is_shared: false,
        }
    }

    /// For a change that ends the instance's tunnels from before `epoch`.
    async fn tell_cluster(&self, id: InstanceId, epoch: i64, news: &News) {
        if let Some(cluster) = &self.cluster {
            cluster.forget(id, epoch);
            self.registry.announce(news).await;
        }
    }

    async fn latest_in_cluster(
        &self,
        records: &[Record],
    ) -> Result<HashMap<InstanceId, LatestTunnel>, ApiError> {
        if self.cluster.is_none() {
            return Ok(HashMap::new());
        }
        let ids: Vec<_> = records.iter().map(|record| record.instance_id).collect();
        self.registry.latest_tunnels(&ids).await
    }

    fn with_status(
        &self,
        mut record: Record,
        latest: &HashMap<InstanceId, LatestTunnel>,
    ) -> Instance {
        let id = record.instance_id;
        let (is_running, heard) = match (self.tunnels.get(id), latest.get(&id)) {
            (Some(tunnel), _) => (true, Some((tunnel.silence(), tunnel.version().to_owned()))),
            // A first tunnel may have ended since the record was read.
            (None, Some(latest)) if latest.is_held || record.last_seen.is_none() => (
                latest.is_held,
                Some((Duration::ZERO, latest.version.clone())),
            ),
            (None, _) => (false, None),
        };
        if let Some((ago, version)) = heard {
            record.last_seen = Some(Timestamp::now() - ago);
            record.executor_version = Some(version);
        }
        let (status, status_reason) = match (is_running, record.last_seen) {
            (true, _) => (InstanceStatus::Running, None),
            (false, Some(_)) => (
                InstanceStatus::Disconnected,
                Some("its executor has no tunnel"),
            ),
            (false, None) => (InstanceStatus::Pending, Some("no executor has joined yet")),
        };
        let (status, status_reason) = match &record.launch {
            Some(Phase::Creating) => (
                InstanceStatus::Pending,
                Some("its image is being fetched or its container created"),
            ),
            Some(Phase::Booting) => (InstanceStatus::Pending, Some("its container is booting")),
            Some(Phase::Failed(cause)) => (InstanceStatus::Failed, Some(cause.as_str())),
            Some(Phase::Ready) | None => (status, status_reason),
        };
        Instance {
            status_reason: status_reason.map(str::to_owned),
            status,
            instance_id: id,
            tenant: record.tenant,
            name: record.description.name,
            namespace: record.description.namespace,
            labels: record.description.labels,
            created_at: record.created_at,
            last_seen: record.last_seen,
            last_activity: None,
            idle_stop: None,
            executor_version: record.executor_version,
            expires_at: record.description.expires_at,
            join_key: record.description.join_key,
        }
    }
}
