//! The table of public keys that may log in over SSH.

use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{FromRow, Row, query, query_as, query_scalar};
use towline_shared::ApiError;
use towline_shared::api::keys;

use super::{Pending, Registry, columns, unavailable};

macro_rules! keys {
    ($which:literal) => {
        concat!(
            "SELECT id, tenant, is_operator, fingerprint, public_key, created_at FROM ssh_keys ",
            $which
        )
    };
}

/// One tenant's registration of a key.
#[derive(Debug)]
pub(crate) struct SshKey {
    pub(crate) key_id: String,
    pub(crate) tenant: String,
    /// Whether it logs in as the operator. The API does not show this.
    pub(crate) is_operator: bool,
    pub(crate) fingerprint: String,
    pub(crate) public_key: String,
    pub(crate) created_at: Timestamp,
}

impl Registry {
    /// The key's ID, which is the earlier one if the tenant has registered it before.
    pub(crate) async fn insert_ssh_key(&self, key: &SshKey) -> Result<String, ApiError> {
        let _turn = self.turn().await?;
        query_scalar(
            "INSERT INTO ssh_keys (id, tenant, is_operator, fingerprint, public_key, created_at)
             VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (fingerprint, tenant, is_operator)
             DO UPDATE SET public_key = excluded.public_key RETURNING id",
        )
        .bind(&key.key_id)
        .bind(&key.tenant)
        .bind(i64::from(key.is_operator))
        .bind(&key.fingerprint)
        .bind(&key.public_key)
        .bind(key.created_at.as_microsecond())
        // SQLite commits only once every row has been fetched.
        .fetch_all(&self.pool)
        .in_time()
        .await
        .and_then(|mut ids| ids.pop().ok_or(sqlx::Error::RowNotFound))
        .map_err(unavailable)
    }

    /// A tenant's keys, or everyone's, oldest first.
    pub(crate) async fn ssh_keys(&self, tenant: Option<&str>) -> Result<Vec<SshKey>, ApiError> {
        let select = match tenant {
            Some(tenant) => query_as(keys!("WHERE tenant = $1 ORDER BY created_at")).bind(tenant),
            None => query_as(keys!("ORDER BY created_at")),
        };
        select.fetch_all(&self.pool).answered().await
    }

    pub(crate) async fn ssh_keys_with(&self, fingerprint: &str) -> Result<Vec<SshKey>, ApiError> {
        let select = query_as(keys!("WHERE fingerprint = $1 ORDER BY created_at"));
        select
            .bind(fingerprint)
            .fetch_all(&self.pool)
            .answered()
            .await
    }

    pub(crate) async fn ssh_key(&self, id: &str) -> Result<Option<SshKey>, ApiError> {
        let select = query_as(keys!("WHERE id = $1")).bind(id);
        select.fetch_optional(&self.pool).answered().await
    }

    pub(crate) async fn delete_ssh_key(&self, id: &str) -> Result<(), ApiError> {
        let _turn = self.turn().await?;
        let delete = query("DELETE FROM ssh_keys WHERE id = $1").bind(id);
        delete.execute(&self.pool).answered().await.map(drop)
    }
}

impl From<SshKey> for keys::SshKey {
    fn from(key: SshKey) -> Self {
        Self {
            key_id: key.key_id,
            tenant: key.tenant,
            fingerprint: key.fingerprint,
            public_key: key.public_key,
            created_at: key.created_at,
        }
    }
}

impl FromRow<'_, AnyRow> for SshKey {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            key_id: row.try_get("id")?,
            tenant: row.try_get("tenant")?,
            is_operator: row.try_get::<i64, _>("is_operator")? != 0,
            fingerprint: row.try_get("fingerprint")?,
            public_key: row.try_get("public_key")?,
            created_at: columns::time(row, "created_at")?,
        })
    }
}
