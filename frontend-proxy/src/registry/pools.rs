//! Warm sandboxes: launches that have no tenant until a create claims one.

use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row, query};
use towline_shared::{ApiError, InstanceId};

use super::{Description, NewLaunch, Pending, Phase, Registry, columns, instances, now};

/// Of the warm sandboxes, those on the engine `$1` or on one that a live node drives.
const WATCHED: &str =
    "(engine = $1 OR engine IN (SELECT name FROM engines JOIN nodes ON nodes.id = node))";

/// Those on an engine that can do what `$1` can, against which a launch was checked.
const ALIKE: &str = "(engine = $1 OR engine IN (SELECT name FROM engines
    WHERE (no_stop, no_gateway) = (SELECT no_stop, no_gateway FROM engines WHERE name = $1)))";

pub(crate) struct Unclaimed {
    pub(crate) id: InstanceId,
    pub(crate) engine: String,
    pub(crate) pool: String,
    pub(crate) phase: Phase,
    pub(crate) failure: Option<String>,
}

impl Registry {
    /// Those that have been in their phase longest come first.
    pub(crate) async fn unclaimed(&self, own_engine: &str) -> Result<Vec<Unclaimed>, ApiError> {
        let select = query(AssertSqlSafe(format!(
            "SELECT instance_id, engine, pool, phase, failure FROM launches
             WHERE pool IS NOT NULL AND {WATCHED} ORDER BY attended_at"
        )));
        let select = select.bind(own_engine).try_map(|row: AnyRow| {
            Ok(Unclaimed {
                id: columns::id(&row, "instance_id")?,
                engine: row.try_get("engine")?,
                pool: row.try_get("pool")?,
                phase: Phase::of(&row, "phase")?,
                failure: row.try_get("failure")?,
            })
        });
        select.fetch_all(&self.pool).answered().await
    }

    /// Makes a ready sandbox of `pool` the tenant's, if there is one.
    pub(crate) async fn claim_warm(
        &self,
        pool: &str,
        tenant: &str,
        description: &Description,
        launch: &NewLaunch,
    ) -> Result<Option<InstanceId>, ApiError> {
        let turn = self.turn().await?;
        let mut transaction = self.pool.begin().answered().await?;
        let take = query(AssertSqlSafe(format!(
            "UPDATE launches SET pool = NULL, idle_stop = $3, attended_at = $4 WHERE instance_id =
             (SELECT instance_id FROM launches WHERE pool = $2 AND phase = 'ready' AND {WATCHED}
              AND {ALIKE} ORDER BY attended_at LIMIT 1 {})
             RETURNING instance_id",
            self.skip_locked()
        )));
        let take = take.bind(&launch.engine).bind(pool);
        let take = take.bind(launch.idle_stop.map(columns::microseconds));
        let take = take
            .bind(now())
            .try_map(|row: AnyRow| columns::id(&row, "instance_id"));
        let Some(id) = take.fetch_all(&mut *transaction).answered().await?.pop() else {
            return Ok(None);
        };
        instances::describe(&mut transaction, id, tenant, description).await?;
        self.quota.check(&mut transaction, tenant).await?;
        transaction.commit().answered().await?;
        drop(turn);
        self.tell_of_launch(id).await;
        Ok(Some(id))
    }

    /// Keeps it from being claimed. `false` means that it has been.
    pub(crate) async fn withdraw_warm(&self, id: InstanceId) -> Result<bool, ApiError> {
        let update =
            query("UPDATE launches SET pool = '' WHERE instance_id = $1 AND pool IS NOT NULL");
        let update = update.bind(id.to_string()).execute(&self.pool);
        Ok(update.answered().await?.rows_affected() > 0)
    }
}
