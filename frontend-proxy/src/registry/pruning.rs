//! Deleting the rows that have outlived their use.
//!
//! An executor with a join key makes its instance anew if the registry knows nothing of it. So a
//! tombstone stays for as long as the key that its instance came from.

use std::time::Duration;

use sqlx::{AssertSqlSafe, query, query_scalar};
use tokio::time::sleep;
use towline_shared::ApiError;

use super::{CLOCK_MARGIN, Pending, Registry, now};

/// How long tombstones and expired join keys are kept, in microseconds.
const KEPT: i64 = 30 * 24 * 3600 * 1_000_000;

/// The rows in one transaction.
const BATCH: u64 = 256;
const PAUSE: Duration = Duration::from_millis(10);

/// The join keys that tombstones name and that are gone, the empty one among them. It skips through
/// the index from key to key, so the many tombstones of a key that stays cost nothing.
const KEYS_GONE: &str = "WITH RECURSIVE named (id) AS (
        SELECT MIN(join_key) FROM tombstones
        UNION ALL
        SELECT (SELECT MIN(join_key) FROM tombstones WHERE join_key > named.id)
        FROM named WHERE named.id IS NOT NULL
    )
    SELECT id FROM named WHERE id IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM join_keys WHERE join_keys.id = named.id)";

/// The rows of `table` that match `condition`, whose `$1` is a time.
struct Stale {
    table: &'static str,
    primary_key: &'static str,
    condition: &'static str,
}

const JOIN_KEYS: Stale = Stale {
    table: "join_keys",
    primary_key: "id",
    condition: "expires_at < $1",
};

const PREVIEWS: Stale = Stale {
    table: "previews",
    ..JOIN_KEYS
};

const FAILED_SNAPSHOTS: Stale = Stale {
    table: "snapshots",
    primary_key: "id",
    condition: "phase = 'failed' AND created_at < $1",
};

const REVOCATIONS: Stale = Stale {
    table: "revoked_tokens",
    primary_key: "tenant, jti",
    condition: "expires_at < $1",
};

const TOMBSTONES_OF_KEY: Stale = Stale {
    table: "tombstones",
    primary_key: "id",
    condition: "deleted_at < $1 AND join_key = $2",
};

const TOMBSTONES_OF_UNKNOWN_KEY: Stale = Stale {
    table: "tombstones",
    primary_key: "id",
    condition: "deleted_at < $1 AND join_key IS NULL",
};

impl Registry {
    /// Writes nothing if nothing is stale. Several frontends may run it at once.
    pub(crate) async fn prune(&self) -> Result<(), ApiError> {
        let (expired, long_ago) = (now() - CLOCK_MARGIN, now() - KEPT);
        let revocations = self.delete_stale(REVOCATIONS, expired, None).await?;
        let previews = self.delete_stale(PREVIEWS, expired, None).await?;
        let join_keys = self.delete_stale(JOIN_KEYS, long_ago, None).await?;
        self.delete_stale(FAILED_SNAPSHOTS, long_ago, None).await?;
        let tombstones = self.prune_tombstones(long_ago).await?;
        if revocations + previews + join_keys + tombstones > 0 {
            tracing::info!(
                tombstones,
                join_keys,
                revocations,
                previews,
                "pruned the registry"
            );
        }
        Ok(())
    }

    async fn prune_tombstones(&self, before: i64) -> Result<u64, ApiError> {
        // One whose key is not known may be from any key that is older than it.
        let oldest = query_scalar("SELECT COALESCE(MIN(created_at), $1) FROM join_keys");
        let oldest = oldest.bind(i64::MAX).fetch_one(&self.pool);
        let oldest: i64 = oldest.answered().await?;
        let before_all = before.min(oldest - CLOCK_MARGIN);
        let unknown = self.delete_stale(TOMBSTONES_OF_UNKNOWN_KEY, before_all, None);
        let mut count = unknown.await?;
        let gone = query_scalar::<_, String>(KEYS_GONE).fetch_all(&self.pool);
        for key in gone.answered().await? {
            let of_key = self.delete_stale(TOMBSTONES_OF_KEY, before, Some(&key));
            count += of_key.await?;
        }
        Ok(count)
    }

    async fn delete_stale(
        &self,
        stale: Stale,
        time: i64,
        key: Option<&str>,
    ) -> Result<u64, ApiError> {
        let Stale {
            table,
            primary_key,
            condition,
        } = stale;
        let lock = self.skip_locked();
        let sql = format!(
            "DELETE FROM {table} WHERE ({primary_key}) IN
                 (SELECT {primary_key} FROM {table} WHERE {condition} LIMIT {BATCH} {lock})"
        );
        let mut count = 0;
        loop {
            let delete = query(AssertSqlSafe(&*sql)).bind(time);
            let delete = key.into_iter().fold(delete, |delete, key| delete.bind(key));
            let turn = self.turn().await?;
            let deleted = delete.execute(&self.pool).answered().await?.rows_affected();
            drop(turn);
            count += deleted;
            if deleted < BATCH {
                return Ok(count);
            }
            sleep(PAUSE).await;
        }
    }
}
