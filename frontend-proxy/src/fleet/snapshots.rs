//! Snapshots, as callers see them. The engine's driver takes them, and removes what none needs.

use towline_shared::api::snapshots::Snapshot;
use towline_shared::{ApiError, InstanceId, Reason};

use super::Fleet;
use crate::auth::Caller;
use crate::lives;
use crate::registry::SnapshotRecord;

impl Fleet {
    pub(crate) async fn take_snapshot(
        &self,
        caller: &Caller,
        of: InstanceId,
        name: Option<&str>,
    ) -> Result<Snapshot, ApiError> {
        if name.is_some_and(|name| name.parse::<InstanceId>().is_ok()) {
            return Err(ApiError::invalid_field(
                "a snapshot's name cannot be a UUID",
            ));
        }
        let record = self.record(caller, of).await?;
        let engine = &lives::life(&record)?.engine;
        if let Some(cause) = self.registry.engine_limits(engine).await?.no_snapshot {
            return Err(ApiError::new(Reason::NotSupported, cause));
        }
        let (id, most) = (InstanceId::random(), self.limits.max_tenant_snapshots);
        let mut changes = self.registry.launch_changes();
        let request = self
            .registry
            .request_snapshot(id, of, &record.tenant, name, most);
        request.await?;
        let taken = async {
            loop {
                let record = self.registry.snapshot(id).await?;
                let record = record.ok_or_else(|| not_found(&id.to_string()))?;
                match record.outcome {
                    None => changes.of_or_soon(of).await,
                    Some(Ok(_)) => return Ok(record.snapshot),
                    Some(Err(cause)) => {
                        self.registry.delete_snapshot(id).await?;
                        let message = format!("cannot take a snapshot of instance {of}: {cause}");
                        return Err(ApiError::new(Reason::SnapshotFailed, message));
                    }
                }
            }
        };
        let state = format!("snapshot {id} is still being taken");
        self.sandboxes.lives().in_time(&state, taken).await
    }

    pub(crate) async fn snapshots(&self, caller: &Caller) -> Result<Vec<Snapshot>, ApiError> {
        self.registry.snapshots(caller.only_tenant()).await
    }

    /// Its files stay in the engine for as long as a fork has them.
    pub(crate) async fn delete_snapshot(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<(), ApiError> {
        let record = self.own_snapshot(caller, name).await?;
        let is_deleted = self.registry.delete_snapshot(record.snapshot.snapshot_id);
        is_deleted
            .await?
            .then_some(())
            .ok_or_else(|| not_found(name))
    }

    /// One that is ready, with its launch settings.
    pub(crate) async fn find_snapshot(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<(SnapshotRecord, String), ApiError> {
        let mut record = self.own_snapshot(caller, name).await?;
        let spec = record.outcome.take().and_then(Result::ok);
        Ok((record, spec.ok_or_else(|| not_found(name))?))
    }

    /// By its ID or its name. Another tenant's looks the same as one that never existed.
    async fn own_snapshot(&self, caller: &Caller, name: &str) -> Result<SnapshotRecord, ApiError> {
        let record = match name.parse() {
            Ok(id) => self.registry.snapshot(id).await?,
            Err(_) => self.registry.snapshot_named(&caller.tenant, name).await?,
        };
        let is_own = |it: &SnapshotRecord| caller.acts_for(&it.snapshot.tenant);
        record.filter(is_own).ok_or_else(|| not_found(name))
    }
}

fn not_found(name: &str) -> ApiError {
    let message = format!("snapshot not found: {name:?}");
    ApiError::new(Reason::SnapshotNotFound, message)
}
