//! The table of join keys.

use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{Row, query};
use towline_shared::api::keys::JoinKey;
use towline_shared::tunnel::handshake::Enrolment;
use towline_shared::{ApiError, InstanceId, Reason, Secret};

use super::instances::insert;
use super::{Description, Pending, Registry, columns, now};

/// The label that holds an enrolled executor's host name.
const HOST_LABEL: &str = "hostname";

impl Registry {
    pub(crate) async fn insert_join_key(
        &self,
        key: &JoinKey,
        secret: &Secret,
    ) -> Result<(), ApiError> {
        let _turn = self.turn().await?;
        let insert = query(
            "INSERT INTO join_keys (id, tenant, labels, max_instances, secret_hash, created_at, expires_at, gateway)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
        )
        .bind(key.key_id.to_string())
        .bind(&key.tenant)
        .bind(serde_json::to_string(&key.labels).map_err(ApiError::internal)?)
        .bind(key.max_instances)
        .bind(secret.fingerprint().to_string())
        .bind(key.created_at.as_microsecond())
        .bind(key.expires_at.map(Timestamp::as_microsecond))
        .bind(key.gateway.as_ref().map(columns::as_json));
        insert.execute(&self.pool).answered().await.map(drop)
    }

    /// The keys that still work: one tenant's, or everyone's.
    pub(crate) async fn join_keys(&self, tenant: Option<&str>) -> Result<Vec<JoinKey>, ApiError> {
        let select = query(
            "SELECT id, tenant, labels, max_instances, created_at, expires_at, gateway,
             (SELECT COUNT(*) FROM instances WHERE join_key = join_keys.id) AS instances FROM join_keys
             WHERE tenant = COALESCE($1, tenant) AND (expires_at IS NULL OR expires_at > $2) ORDER BY created_at",
        );
        select
            .bind(tenant)
            .bind(now())
            .try_map(join_key)
            .fetch_all(&self.pool)
            .answered()
            .await
    }

    /// Whether there was such a key.
    pub(crate) async fn delete_join_key(
        &self,
        id: InstanceId,
        tenant: Option<&str>,
    ) -> Result<bool, ApiError> {
        let _turn = self.turn().await?;
        let delete = query("DELETE FROM join_keys WHERE id = $1 AND tenant = COALESCE($2, tenant)");
        let deleted = delete
            .bind(id.to_string())
            .bind(tenant)
            .execute(&self.pool)
            .answered()
            .await?;
        Ok(deleted.rows_affected() > 0)
    }

    /// Makes the instance that `secret` stands for, from a join key.
    pub(crate) async fn enrol(
        &self,
        enrolment: &Enrolment,
        secret: &Secret,
    ) -> Result<(), ApiError> {
        let mut transaction = self.pool.begin().answered().await?;
        let id = enrolment.key_id.to_string();
        // A write, so that executors which join at once are counted one after another.
        let lock = query("UPDATE join_keys SET tenant = tenant WHERE id = $1").bind(&id);
        lock.execute(&mut *transaction).answered().await?;
        let select = query(
            "SELECT id, tenant, labels, max_instances, created_at, expires_at, gateway,
             (SELECT COUNT(*) FROM instances WHERE join_key = $1) AS instances FROM join_keys
             WHERE id = $1 AND secret_hash = $2 AND (expires_at IS NULL OR expires_at > $3)",
        );
        let select = select
            .bind(&id)
            .bind(enrolment.key.fingerprint().to_string())
            .bind(now())
            .try_map(join_key);
        let key = select.fetch_optional(&mut *transaction).answered().await?.ok_or_else(|| {
            let message = format!("the join key {id} is unknown here, deleted or expired. Get a new one from POST /api/join-keys");
            ApiError::new(Reason::InvalidJoin, message)
        })?;
        if key.max_instances.is_some_and(|max| key.instances >= max) {
            let message = format!(
                "the join key {id} has all of its {} instances",
                key.instances
            );
            return Err(ApiError::new(Reason::JoinKeyFull, message));
        }
        let mut description = Description {
            labels: key.labels,
            gateway: key.gateway,
            join_key: Some(key.key_id),
            ..Description::default()
        };
        // A label that the tenant set on the key wins over the host name that the sandbox reports.
        description
            .labels
            .entry(HOST_LABEL.to_owned())
            .or_insert(enrolment.host.clone());
        insert(
            &mut transaction,
            self.quota,
            secret.instance(),
            &key.tenant,
            &description,
            secret,
        )
        .await?;
        // Another attempt may have made it since the handshake looked, and a caller deleted it. The
        // insert has waited for that deletion.
        let tombstone = query("SELECT id FROM tombstones WHERE id = $1");
        let tombstone = tombstone.bind(secret.instance().to_string());
        if tombstone
            .fetch_optional(&mut *transaction)
            .answered()
            .await?
            .is_some()
        {
            let message = "the instance was deleted during the handshake";
            return Err(ApiError::new(Reason::InstanceChanged, message));
        }
        transaction.commit().answered().await
    }
}

fn join_key(row: AnyRow) -> sqlx::Result<JoinKey> {
    let row = &row;
    Ok(JoinKey {
        key_id: columns::id(row, "id")?,
        tenant: row.try_get("tenant")?,
        labels: columns::json(row, "labels")?,
        gateway: columns::optional(row, "gateway", columns::json)?,
        max_instances: row.try_get("max_instances")?,
        instances: row.try_get("instances")?,
        created_at: columns::time(row, "created_at")?,
        expires_at: columns::optional(row, "expires_at", columns::time)?,
    })
}
