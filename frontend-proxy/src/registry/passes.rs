//! The table of passes that can sign a URL.

use sqlx::{query, query_scalar};
use towline_shared::{ApiError, Fingerprint, InstanceId};

use super::{Pending, Registry, now};

/// Of one instance's passes, only this many of the newest are kept.
const MAX_PASSES: i64 = 32;

impl Registry {
    /// False if the instance is gone.
    pub(crate) async fn keep_pass(&self, of: InstanceId, claims: &str) -> Result<bool, ApiError> {
        let _turn = self.turn().await?;
        let (instance, digest) = (of.to_string(), Fingerprint::of(claims.as_bytes()));
        let keep = async {
            let mut change = self.pool.begin().await?;
            let lock = query("UPDATE instances SET tenant = tenant WHERE id = $1").bind(&instance);
            if lock.execute(&mut *change).await?.rows_affected() == 0 {
                return Ok(false);
            }
            let insert = query(
                "INSERT INTO passes (instance_id, digest, claims, issued_at) VALUES ($1, $2, $3, $4)
                 ON CONFLICT (instance_id, digest) DO UPDATE SET issued_at = $4",
            );
            let insert = insert.bind(&instance).bind(digest.to_string());
            let insert = insert.bind(claims).bind(now());
            insert.execute(&mut *change).await?;
            let trim = query(
                "DELETE FROM passes WHERE instance_id = $1 AND digest NOT IN
                    (SELECT digest FROM passes WHERE instance_id = $1 ORDER BY issued_at DESC LIMIT $2)",
            );
            let trim = trim.bind(&instance).bind(MAX_PASSES);
            trim.execute(&mut *change).await?;
            change.commit().await.map(|()| true)
        };
        keep.answered().await
    }

    /// The claims of each, for every instance.
    pub(crate) async fn passes(&self) -> Result<Vec<String>, ApiError> {
        let select = query_scalar("SELECT claims FROM passes");
        select.fetch_all(&self.pool).answered().await
    }
}
