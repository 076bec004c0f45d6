//! Instances as a whole: what the registry keeps of them, joined with their live tunnels.

mod create;
mod e2b;
mod gateways;
mod idle;
mod join_keys;
mod launched;
mod pools;
mod snapshots;
mod status;
mod upkeep;

use std::sync::Arc;

use jiff::Timestamp;
use towline_shared::api::instances::Instance;
use towline_shared::tunnel::Goodbye;
use towline_shared::{ApiError, InstanceId, JoinString, Reason};

pub(crate) use self::e2b::{DEFAULT_TIMEOUT, E2bSandbox};
pub(crate) use self::launched::Launch;
use crate::auth::Caller;
use crate::cluster::Cluster;
use crate::gateway::Gateway;
use crate::joins::Joins;
use crate::launcher::Launcher;
pub(crate) use crate::launcher::wants_no_network;
use crate::metrics::Census;
use crate::ownership;
pub(crate) use crate::ownership::not_found;
use crate::registry::{Cursor, Description, End, News, Record, Registry, Search};
use crate::sandbox::Sandboxes;
use crate::settings::Limits;
use crate::tunnels::Tunnels;

pub(crate) struct Fleet {
    registry: Registry,
    tunnels: Arc<Tunnels>,
    cluster: Option<Arc<Cluster>>,
    sandboxes: Arc<Sandboxes>,
    gateway: Arc<Gateway>,
    joins: Joins,
    is_under_prefix: bool,
    launcher: Option<Arc<Launcher>>,
    limits: Limits,
}

impl Fleet {
    pub(crate) fn new(
        gateway: Arc<Gateway>,
        tunnels: Arc<Tunnels>,
        cluster: Option<Arc<Cluster>>,
        sandboxes: Arc<Sandboxes>,
        joins: Joins,
        launcher: Option<Arc<Launcher>>,
        limits: Limits,
    ) -> Self {
        let address = joins
            .advertised
            .parse::<towline_shared::TunnelAddress>()
            .ok();
        let prefix = address.and_then(|address| address.prefix);
        Self {
            registry: gateway.registry.clone(),
            gateway,
            tunnels,
            cluster,
            sandboxes,
            joins,
            is_under_prefix: prefix.is_some_and(|prefix| !prefix.is_empty()),
            launcher,
            limits,
        }
    }

    pub(crate) async fn get(&self, caller: &Caller, id: InstanceId) -> Result<Instance, ApiError> {
        let record = self.record(caller, id).await?;
        let latest = self
            .latest_in_cluster(std::slice::from_ref(&record))
            .await?;
        Ok(self.with_status(record, &latest))
    }

    /// The one instance of that name which the caller reaches, in any namespace.
    pub(crate) async fn find(&self, caller: &Caller, name: &str) -> Result<InstanceId, ApiError> {
        if name.contains(char::is_control) {
            return Err(not_found(name.escape_debug()));
        }
        let search = Search {
            tenant: caller.only_tenant(),
            name: Some(name),
            namespace: None,
            after: None,
        };
        let in_reach = |found: &Instance| caller.reaches(found.instance_id, &found.tenant);
        match &self.list(search, 2, in_reach).await?.0[..] {
            [] => Err(not_found(name)),
            [only] => Ok(only.instance_id),
            _ => Err(ownership::ambiguous(name)),
        }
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
        Ok(page(found, limit))
    }

    pub(crate) async fn delete(&self, caller: &Caller, id: InstanceId) -> Result<(), ApiError> {
        let record = self.record(caller, id).await?;
        if !self.remove(id, End::Asked).await? {
            return Err(not_found(id));
        }
        // Other deletions leave this to the launcher's next round, so no slow engine holds them up.
        if let Some(life) = record.launch {
            let own = self.launcher.as_ref();
            if let Some(launcher) = own.filter(|it| it.engine_name() == life.engine) {
                launcher.remove(id).await;
            }
            self.registry.tell_of_launch(id).await;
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
            None => self.register(tenant, &description).await,
        }
    }

    async fn replace_secret(&self, id: InstanceId) -> Result<JoinString, ApiError> {
        let join = self.joins.random(id);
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

    /// For a change that ends the instance's tunnels from before `epoch`.
    async fn tell_cluster(&self, id: InstanceId, epoch: i64, news: &News) {
        if let Some(cluster) = &self.cluster {
            cluster.forget(id, epoch);
            self.registry.announce(news).await;
        }
    }
}

/// The first `limit` of `found`, and the place after them if there are more.
fn page<T>(mut found: Vec<(Cursor, T)>, limit: usize) -> (Vec<T>, Option<Cursor>) {
    let more = found.len() > limit;
    found.truncate(limit);
    let next = found.last().filter(|_| more).map(|(cursor, _)| *cursor);
    (found.into_iter().map(|(_, item)| item).collect(), next)
}
