//! When instances end.

use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{query, query_scalar};
use towline_shared::{ApiError, InstanceId};

use super::{Pending, Registry, columns, now};

macro_rules! delete {
    ($condition:literal) => {
        concat!(
            "DELETE FROM instances WHERE id = $1 ",
            $condition,
            " RETURNING COALESCE(join_key, '')"
        )
    };
}

/// Why an instance is deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    Asked,
    /// Holds only if it has not been renewed meanwhile.
    Expired,
    /// It came from a join key and has had no tunnel for too long. Holds only if no node has one now.
    Lapsed,
}

impl Registry {
    /// Whether this call deleted it.
    pub(crate) async fn delete(&self, id: InstanceId, end: End) -> Result<bool, ApiError> {
        let _turn = self.turn().await?;
        let delete = async {
            let mut transaction = self.pool.begin().await?;
            let delete = match end {
                End::Expired => query_scalar(delete!("AND expires_at <= $2"))
                    .bind(id.to_string())
                    .bind(now()),
                End::Lapsed => {
                    // Locked first, so that the next statement sees any claim that came before.
                    let lock = query("UPDATE instances SET last_seen = last_seen WHERE id = $1");
                    lock.bind(id.to_string()).execute(&mut *transaction).await?;
                    let unheld = delete!(
                        "AND NOT EXISTS (SELECT 1 FROM tunnels JOIN nodes ON nodes.id = node WHERE instance_id = $1)"
                    );
                    query_scalar(unheld).bind(id.to_string())
                }
                End::Asked => query_scalar(delete!("")).bind(id.to_string()),
            };
            let Some::<String>(join_key) = delete.fetch_all(&mut *transaction).await?.pop() else {
                return Ok(false);
            };
            query(
                "INSERT INTO tombstones (id, deleted_at, lapsed, join_key) VALUES ($1, $2, $3, $4)",
            )
            .bind(id.to_string())
            .bind(now())
            .bind(i64::from(end == End::Lapsed))
            .bind(join_key)
            .execute(&mut *transaction)
            .await?;
            transaction.commit().await.map(|()| true)
        };
        delete.answered().await
    }

    /// Whether there was such an instance. `None` lets it live for good.
    pub(crate) async fn set_expiry(
        &self,
        id: InstanceId,
        expires_at: Option<Timestamp>,
    ) -> Result<bool, ApiError> {
        let _turn = self.turn().await?;
        let update = query("UPDATE instances SET expires_at = $2 WHERE id = $1");
        let update = update
            .bind(id.to_string())
            .bind(expires_at.map(Timestamp::as_microsecond));
        Ok(update.execute(&self.pool).answered().await?.rows_affected() > 0)
    }

    pub(crate) async fn expired(&self) -> Result<Vec<InstanceId>, ApiError> {
        let select = query("SELECT id FROM instances WHERE expires_at <= $1").bind(now());
        select
            .try_map(|row: AnyRow| columns::id(&row, "id"))
            .fetch_all(&self.pool)
            .answered()
            .await
    }

    /// The instances from join keys that were last recorded as seen before `time`, and that no
    /// node of a cluster holds.
    pub(crate) async fn enrolled_and_unseen(
        &self,
        time: Timestamp,
    ) -> Result<Vec<InstanceId>, ApiError> {
        let select = query(
            "SELECT id FROM instances WHERE join_key IS NOT NULL AND COALESCE(last_seen, created_at) < $1
             AND NOT EXISTS (SELECT 1 FROM tunnels JOIN nodes ON nodes.id = node WHERE instance_id = instances.id)",
        );
        let select = select
            .bind(time.as_microsecond())
            .try_map(|row: AnyRow| columns::id(&row, "id"));
        select.fetch_all(&self.pool).answered().await
    }
}
