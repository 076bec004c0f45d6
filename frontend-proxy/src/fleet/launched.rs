//! Instances whose container the frontend starts.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;
use towline_shared::api::gateway::Gateway;
use towline_shared::api::instances::Instance;
use towline_shared::{ApiError, InstanceId, Reason};

use super::Fleet;
use crate::auth::Caller;
use crate::launcher::{Base, Launcher, Spec};
use crate::lives;
use crate::registry::{Description, NewLaunch};

/// What a create says of its container.
pub(crate) struct Launch {
    pub(crate) template: Option<String>,
    pub(crate) snapshot: Option<String>,
    pub(crate) idle_stop: Option<Duration>,
    pub(crate) fields: Map<String, Value>,
}

/// A launch that has been checked.
pub(super) struct Plan {
    row: NewLaunch,
    /// Where a warm sandbox would do as well.
    warm_pool: Option<String>,
    /// That of its template or snapshot.
    pub(super) gateway: Option<Gateway>,
    /// The names of the fields that mean nothing.
    pub(super) ignored: Vec<String>,
}

impl Fleet {
    pub(super) async fn plan(&self, caller: &Caller, launch: Launch) -> Result<Plan, ApiError> {
        let launcher = self.launcher()?;
        let plan = |base: Base<'_>, inherited_idle_stop: Option<Duration>| {
            let idle_stop = launch.idle_stop.or(inherited_idle_stop);
            let (spec, ignored) = launcher.parse(launch.fields, base, idle_stop)?;
            let row = NewLaunch {
                idle_stop,
                ..launcher.row(&spec)
            };
            Ok::<_, ApiError>(Plan {
                row,
                warm_pool: None,
                gateway: None,
                ignored,
            })
        };
        match (&launch.template, &launch.snapshot) {
            (None, None) => plan(Base::None, None),
            (Some(name), None) => {
                let template = launcher.templates.find(caller, name)?;
                let mut plan = plan(Base::Template(&template.spec), template.idle_stop)?;
                let is_unchanged = template.warm > 0 && plan.row.spec == template.spec.encode();
                plan.warm_pool = is_unchanged.then(|| template.pool.clone());
                plan.gateway.clone_from(&template.gateway);
                Ok(plan)
            }
            (None, Some(name)) => {
                let (record, spec) = self.find_snapshot(caller, name).await?;
                let spec = Spec::decode(&spec).map_err(ApiError::internal)?;
                let mut plan = plan(Base::Snapshot(&spec), record.idle_stop)?;
                plan.gateway = record.gateway;
                plan.row.engine = record.engine;
                plan.row.snapshot = Some(record.snapshot.snapshot_id);
                Ok(plan)
            }
            (Some(_), Some(_)) => Err(ApiError::invalid_field(
                "give template or snapshot, not both: a snapshot has its own settings",
            )),
        }
    }

    /// Refuses a launch that could not be paused at its timeout.
    pub(super) async fn check_stop(&self, plan: &Plan) -> Result<(), ApiError> {
        match self.registry.engine_limits(&plan.row.engine).await?.no_stop {
            Some(cause) => Err(ApiError::new(
                Reason::NotSupported,
                format!("autoPause cannot be honoured: {cause}"),
            )),
            None => Ok(()),
        }
    }

    pub(crate) fn has_template(&self, caller: &Caller, name: &str) -> bool {
        let launcher = self.launcher.as_ref();
        launcher.is_some_and(|it| it.templates.find(caller, name).is_ok())
    }

    /// Whether what listens on a launched sandbox's loopback is the sandbox's alone.
    pub(crate) async fn has_own_loopback(
        &self,
        caller: &Caller,
        id: InstanceId,
    ) -> Result<bool, ApiError> {
        let record = self.record(caller, id).await?;
        let life = lives::life(&record)?;
        let limits = self.registry.engine_limits(&life.engine).await?;
        Ok(life.is_isolated || limits.no_gateway.is_none())
    }

    /// Returns once the launch is on record. The instance's status tells the rest.
    pub(super) async fn launch(
        &self,
        tenant: &str,
        description: &Description,
        Plan { row, warm_pool, .. }: &Plan,
    ) -> Result<InstanceId, ApiError> {
        if let Some(grant) = &description.gateway {
            self.check_network(grant, &row.engine, row.is_isolated)
                .await?;
        }
        if let Some(pool) = warm_pool {
            let claim = self.registry.claim_warm(pool, tenant, description, row);
            if let Some(id) = claim.await? {
                if description.gateway.is_some() {
                    self.apply_gateway(id).await;
                }
                return Ok(id);
            }
        }
        self.insert_launch(tenant, description, row).await
    }

    pub(super) async fn insert_launch(
        &self,
        tenant: &str,
        description: &Description,
        row: &NewLaunch,
    ) -> Result<InstanceId, ApiError> {
        let id = InstanceId::random();
        let secret = self.joins.derived(id).secret;
        let insert = self
            .registry
            .insert(id, tenant, description, &secret, Some(row));
        insert.await.map(|()| id)
    }

    pub(crate) async fn stop(&self, caller: &Caller, id: InstanceId) -> Result<Instance, ApiError> {
        self.sandboxes.lives().stop(caller, id).await?;
        self.get(caller, id).await
    }

    pub(crate) async fn start(
        &self,
        caller: &Caller,
        id: InstanceId,
    ) -> Result<Instance, ApiError> {
        self.sandboxes.lives().start(caller, id).await?;
        self.get(caller, id).await
    }

    pub(crate) async fn watch_containers(&self, stop: &CancellationToken) {
        if let Some(launcher) = &self.launcher {
            let pools = stop.run_until_cancelled(self.keep_pools(launcher));
            tokio::join!(launcher.run(stop), pools);
        }
    }

    /// Runs `serve` on the socket for containers with no network, while that is this node's to serve.
    pub(crate) async fn with_socket(&self, serve: impl AsyncFn(&Path) -> Infallible) {
        if let Some(launcher) = &self.launcher {
            launcher.with_socket(serve).await;
        }
    }

    pub(crate) async fn reload_templates(&self) -> anyhow::Result<()> {
        match &self.launcher {
            Some(launcher) => launcher.load_templates().await,
            None => Ok(()),
        }
    }

    fn launcher(&self) -> Result<&Arc<Launcher>, ApiError> {
        self.launcher.as_ref().ok_or_else(|| {
            let message = "runtime_spec, template and snapshot need a launcher, and this frontend has none: see --launcher";
            ApiError::new(Reason::NoLauncher, message)
        })
    }
}
