//! The table of snapshots. A row is written before the engine has anything of it.

use std::time::Duration;

use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, FromRow, Row, query, query_as, query_scalar};
use towline_shared::api::gateway::Gateway;
use towline_shared::api::snapshots::Snapshot;
use towline_shared::{ApiError, InstanceId, Reason};

use super::{Pending, Registry, columns, now, quota, unavailable};

const RECORDS: &str = "SELECT id, tenant, name, instance_id, engine, phase, failure, image, spec,
    idle_stop, gateway, created_at FROM snapshots";

pub(crate) struct SnapshotRecord {
    pub(crate) snapshot: Snapshot,
    pub(crate) engine: String,
    /// `None` while it is being taken, and else its launch settings or the cause of its failure.
    pub(crate) outcome: Option<Result<String, String>>,
    pub(crate) idle_stop: Option<Duration>,
    pub(crate) gateway: Option<Gateway>,
}

/// A snapshot whose files an engine must keep.
pub(crate) struct WantedSnapshot {
    pub(crate) id: InstanceId,
    pub(crate) engine: String,
    /// Its instance, while it has yet to be taken.
    pub(crate) pending_of: Option<InstanceId>,
}

impl Registry {
    /// Asks for a snapshot of a launched instance, for that instance's tenant.
    pub(crate) async fn request_snapshot(
        &self,
        id: InstanceId,
        of: InstanceId,
        tenant: &str,
        name: Option<&str>,
        most: u32,
    ) -> Result<(), ApiError> {
        let turn = self.turn().await?;
        let mut transaction = self.pool.begin().answered().await?;
        let insert = query(
            "INSERT INTO snapshots (id, tenant, name, instance_id, engine, phase, failure, image, spec, idle_stop, gateway, created_at)
             SELECT $1, $2, NULLIF($3, ''), instance_id, engine, 'taking', '', '', '', idle_stop, gateway, $5
             FROM launches JOIN instances ON id = instance_id WHERE instance_id = $4",
        )
        .bind(id.to_string())
        .bind(tenant)
        .bind(name.unwrap_or_default())
        .bind(of.to_string())
        .bind(now());
        match insert.execute(&mut *transaction).in_time().await {
            Err(sqlx::Error::Database(error)) if error.is_unique_violation() => {
                let message = format!("a snapshot has the name {:?}", name.unwrap_or_default());
                return Err(ApiError::new(Reason::NameTaken, message));
            }
            inserted => inserted.map_err(unavailable)?,
        };
        quota::lock_tenant(&mut transaction, tenant).await?;
        let count =
            query_scalar("SELECT COUNT(*) FROM snapshots WHERE tenant = $1 AND phase <> 'failed'");
        let count = count.bind(tenant).fetch_one(&mut *transaction);
        let count: i64 = count.answered().await?;
        if count > most.into() {
            let message = format!("the tenant has all of its {most} snapshots; delete one first");
            return Err(ApiError::new(Reason::SnapshotQuota, message));
        }
        transaction.commit().answered().await?;
        drop(turn);
        self.tell_of_launch(of).await;
        Ok(())
    }

    pub(crate) async fn snapshot(
        &self,
        id: InstanceId,
    ) -> Result<Option<SnapshotRecord>, ApiError> {
        let select = query_as(AssertSqlSafe(format!("{RECORDS} WHERE id = $1")));
        let select = select.bind(id.to_string());
        select.fetch_optional(&self.pool).answered().await
    }

    pub(crate) async fn snapshot_named(
        &self,
        tenant: &str,
        name: &str,
    ) -> Result<Option<SnapshotRecord>, ApiError> {
        let sql = format!("{RECORDS} WHERE tenant = $1 AND name = $2");
        let select = query_as(AssertSqlSafe(sql)).bind(tenant).bind(name);
        select.fetch_optional(&self.pool).answered().await
    }

    /// Those that are ready, oldest first. `None` is every tenant.
    pub(crate) async fn snapshots(&self, tenant: Option<&str>) -> Result<Vec<Snapshot>, ApiError> {
        let select = query(
            "SELECT id, tenant, name, instance_id, image, created_at FROM snapshots
             WHERE phase = 'ready' AND ($1 = 1 OR tenant = $2) ORDER BY created_at, id",
        );
        let select = select.bind(i64::from(tenant.is_none()));
        let select = select.bind(tenant.unwrap_or_default());
        let select = select.try_map(|row: AnyRow| public_part(&row));
        select.fetch_all(&self.pool).answered().await
    }

    pub(crate) async fn wanted_snapshots(&self) -> Result<Vec<WantedSnapshot>, ApiError> {
        let select = query(
            "SELECT id, engine, CASE WHEN phase = 'taking' THEN instance_id END AS pending_of
             FROM snapshots WHERE phase <> 'failed'",
        );
        let select = select.try_map(|row: AnyRow| {
            Ok(WantedSnapshot {
                id: columns::id(&row, "id")?,
                engine: row.try_get("engine")?,
                pending_of: columns::optional(&row, "pending_of", columns::id)?,
            })
        });
        select.fetch_all(&self.pool).answered().await
    }

    /// The snapshots of an instance that have yet to be taken, oldest first.
    pub(crate) async fn pending_snapshots(
        &self,
        of: InstanceId,
    ) -> Result<Vec<InstanceId>, ApiError> {
        let select = query(
            "SELECT id FROM snapshots WHERE phase = 'taking' AND instance_id = $1 ORDER BY created_at",
        );
        let select = select.bind(of.to_string());
        let select = select.try_map(|row: AnyRow| columns::id(&row, "id"));
        select.fetch_all(&self.pool).answered().await
    }

    /// `outcome` is its image and launch settings, or the cause of its failure, which frees its name.
    pub(crate) async fn finish_snapshot(
        &self,
        id: InstanceId,
        of: InstanceId,
        outcome: Result<(String, String), String>,
    ) -> Result<(), ApiError> {
        let update = match outcome {
            Ok((image, spec)) => query(
                "UPDATE snapshots SET phase = 'ready', image = $1, spec = $2 WHERE id = $3 AND phase = 'taking'",
            )
            .bind(image)
            .bind(spec),
            Err(cause) => query(
                "UPDATE snapshots SET phase = 'failed', name = NULL, failure = $1 WHERE id = $2 AND phase = 'taking'",
            )
            .bind(cause),
        };
        let update = update.bind(id.to_string());
        update.execute(&self.pool).answered().await?;
        self.tell_of_launch(of).await;
        Ok(())
    }

    /// Whether this call deleted it.
    pub(crate) async fn delete_snapshot(&self, id: InstanceId) -> Result<bool, ApiError> {
        let _turn = self.turn().await?;
        let delete = query("DELETE FROM snapshots WHERE id = $1").bind(id.to_string());
        Ok(delete.execute(&self.pool).answered().await?.rows_affected() > 0)
    }
}

fn public_part(row: &AnyRow) -> sqlx::Result<Snapshot> {
    Ok(Snapshot {
        snapshot_id: columns::id(row, "id")?,
        name: row.try_get("name")?,
        tenant: row.try_get("tenant")?,
        instance_id: columns::id(row, "instance_id")?,
        image: row.try_get("image")?,
        created_at: columns::time(row, "created_at")?,
    })
}

impl FromRow<'_, AnyRow> for SnapshotRecord {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            snapshot: public_part(row)?,
            engine: row.try_get("engine")?,
            outcome: match row.try_get("phase")? {
                "ready" => Some(Ok(row.try_get("spec")?)),
                "failed" => Some(Err(row.try_get("failure")?)),
                _ => None,
            },
            idle_stop: columns::optional(row, "idle_stop", columns::duration)?,
            gateway: columns::optional(row, "gateway", columns::json)?,
        })
    }
}
