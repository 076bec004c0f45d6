//! Which frontend drives each container engine, and what each engine cannot do.

use sqlx::any::AnyRow;
use sqlx::{Row, query, query_scalar};
use towline_shared::ApiError;

use super::{Pending, Registry};

/// Each is the reason for a refusal.
#[derive(Default)]
pub(crate) struct EngineLimits {
    pub(crate) no_stop: Option<String>,
    pub(crate) no_snapshot: Option<String>,
    /// For those of its sandboxes that have a network.
    pub(crate) no_gateway: Option<String>,
}

impl Registry {
    /// Whether `node` drives the engine, which it does from now on if no live node did.
    pub(crate) async fn drive_engine(
        &self,
        name: &str,
        node: &str,
        limits: &EngineLimits,
    ) -> Result<bool, ApiError> {
        let driver = query_scalar(
            "SELECT node FROM engines WHERE name = $1 AND (node = $2 OR node IN (SELECT id FROM nodes))",
        );
        let driver = driver.bind(name).bind(node).fetch_optional(&self.pool);
        if let Some::<String>(driver) = driver.answered().await? {
            return Ok(driver == node);
        }
        let take = query(
            "INSERT INTO engines (name, node, no_stop, no_snapshot, no_gateway) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (name) DO UPDATE SET node = $2, no_stop = $3, no_snapshot = $4, no_gateway = $5
             WHERE engines.node NOT IN (SELECT id FROM nodes)",
        )
        .bind(name)
        .bind(node)
        .bind(limits.no_stop.as_deref().unwrap_or_default())
        .bind(limits.no_snapshot.as_deref().unwrap_or_default())
        .bind(limits.no_gateway.as_deref().unwrap_or_default());
        Ok(take.execute(&self.pool).answered().await?.rows_affected() > 0)
    }

    pub(crate) async fn engine_limits(&self, name: &str) -> Result<EngineLimits, ApiError> {
        let select = query(
            "SELECT NULLIF(no_stop, '') AS no_stop, NULLIF(no_snapshot, '') AS no_snapshot,
             NULLIF(no_gateway, '') AS no_gateway FROM engines WHERE name = $1",
        );
        let select = select.bind(name).try_map(|row: AnyRow| {
            Ok(EngineLimits {
                no_stop: row.try_get("no_stop")?,
                no_snapshot: row.try_get("no_snapshot")?,
                no_gateway: row.try_get("no_gateway")?,
            })
        });
        let found = select.fetch_optional(&self.pool).answered().await?;
        Ok(found.unwrap_or_default())
    }

    /// For an engine whose host or socket has a new name. It does nothing while a node drives `old`.
    pub(crate) async fn rename_engine(&self, old: &str, new: &str) -> Result<(), ApiError> {
        macro_rules! rename {
            ($table:literal) => {
                concat!(
                    "UPDATE ",
                    $table,
                    " SET engine = $2 WHERE engine = $1 AND NOT EXISTS
                     (SELECT 1 FROM engines JOIN nodes ON nodes.id = node WHERE engines.name = $1)"
                )
            };
        }
        for sql in [rename!("snapshots"), rename!("launches")] {
            let update = query(sql).bind(old).bind(new);
            update.execute(&self.pool).answered().await?;
        }
        Ok(())
    }
}
