//! The table of previews.

use std::collections::HashSet;

use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, FromRow, Row, query, query_as, query_scalar};
use towline_shared::{ApiError, InstanceId, Reason};

use super::{Pending, Registry, columns, now};

/// The most that one instance may have.
pub(crate) const MAX_PREVIEWS: i64 = 1000;

/// The port of a preview that opens them all, as only a sandbox of E2B's API has.
pub(crate) const EVERY_PORT: u16 = 0;

/// The most that one visit can offer.
pub(crate) const MAX_SECRETS: usize = 4;

/// The IDs in one query.
const BATCH: usize = 256;

macro_rules! previews {
    ($which:literal) => {
        concat!(
            "SELECT id, instance_id, port, secret_hash, created_at, expires_at, tenant, signing_key,
             token_ids, token_origin FROM previews WHERE instance_id = $1 AND expires_at > $2 ",
            $which
        )
    };
}

pub(crate) struct PreviewRecord {
    pub(crate) id: String,
    pub(crate) instance: InstanceId,
    pub(crate) port: u16,
    /// `None` if it is public.
    pub(crate) secret_hash: Option<String>,
    pub(crate) created_at: Timestamp,
    pub(crate) expires_at: Timestamp,
    pub(crate) maker: Maker,
}

/// What tells whether the token that made something has been revoked since.
pub(crate) struct Maker {
    pub(crate) tenant: String,
    /// `None` if tokens were turned off.
    pub(crate) signing_key: Option<String>,
    pub(crate) token_ids: Vec<String>,
    pub(crate) token_origin: i64,
}

impl Registry {
    /// False if its instance is gone.
    pub(crate) async fn insert_preview(&self, preview: &PreviewRecord) -> Result<bool, ApiError> {
        let _turn = self.turn().await?;
        let (instance, maker) = (preview.instance.to_string(), &preview.maker);
        let mut change = self.pool.begin().answered().await?;
        // A revocation holds this lock too. So it either finds the new row, or is seen afterwards.
        let lock = query("UPDATE revocation_edition SET edition = edition");
        lock.execute(&mut *change).answered().await?;
        let lock = query("UPDATE instances SET tenant = tenant WHERE id = $1").bind(&instance);
        if lock.execute(&mut *change).answered().await?.rows_affected() == 0 {
            return Ok(false);
        }
        let count = "SELECT COUNT(*) FROM previews WHERE instance_id = $1 AND expires_at > $2";
        let count = query_scalar(count).bind(&instance).bind(now());
        let count: i64 = count.fetch_one(&mut *change).answered().await?;
        if count >= MAX_PREVIEWS {
            let message = format!("the instance has {MAX_PREVIEWS} previews; delete one first");
            return Err(ApiError::new(Reason::TooManyPreviews, message));
        }
        let insert = query(
            "INSERT INTO previews (id, instance_id, port, secret_hash, created_at, expires_at, tenant,
             signing_key, token_ids, token_origin) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
        )
        .bind(&preview.id)
        .bind(&instance)
        .bind(i64::from(preview.port))
        .bind(preview.secret_hash.as_deref().unwrap_or_default())
        .bind(preview.created_at.as_microsecond())
        .bind(preview.expires_at.as_microsecond())
        .bind(&maker.tenant)
        .bind(&maker.signing_key)
        .bind(serde_json::to_string(&maker.token_ids).map_err(ApiError::internal)?)
        .bind(maker.token_origin);
        insert.execute(&mut *change).answered().await?;
        change.commit().answered().await.map(|()| true)
    }

    /// Those that have not expired, oldest first.
    pub(crate) async fn previews(&self, of: InstanceId) -> Result<Vec<PreviewRecord>, ApiError> {
        let select = query_as(previews!("ORDER BY created_at"));
        let select = select.bind(of.to_string()).bind(now());
        select.fetch_all(&self.pool).answered().await
    }

    /// Up to `limit` of a port's previews: those with one of the hashes, and then the public ones,
    /// newest first.
    pub(crate) async fn previews_open_to(
        &self,
        instance: InstanceId,
        port: u16,
        secret_hashes: &[String; MAX_SECRETS],
        limit: i64,
    ) -> Result<Vec<PreviewRecord>, ApiError> {
        let select = query_as(previews!(
            "AND port IN ($3, 0) AND secret_hash IN ('', $5, $6, $7, $8)
             ORDER BY secret_hash DESC, created_at DESC LIMIT $4"
        ));
        let select = select.bind(instance.to_string()).bind(now());
        let select = select.bind(i64::from(port)).bind(limit);
        let select = secret_hashes.iter().fold(select, |all, it| all.bind(it));
        select.fetch_all(&self.pool).answered().await
    }

    /// Those of `ids` that have no row.
    pub(crate) async fn deleted_previews(&self, ids: &[String]) -> Result<Vec<String>, ApiError> {
        let mut deleted = Vec::new();
        for ids in ids.chunks(BATCH) {
            let places: Vec<_> = (1..=BATCH).map(|number| format!("${number}")).collect();
            let sql = format!(
                "SELECT id FROM previews WHERE id IN ({})",
                places.join(", ")
            );
            // Always as many, so that the database prepares one statement.
            let values = ids.iter().cycle().take(BATCH);
            let select = values.fold(query_scalar(AssertSqlSafe(sql)), |all, id| all.bind(id));
            let found: Vec<String> = select.fetch_all(&self.pool).answered().await?;
            let found: HashSet<_> = found.iter().collect();
            deleted.extend(ids.iter().filter(|id| !found.contains(id)).cloned());
        }
        Ok(deleted)
    }

    /// Whether there was such a preview.
    pub(crate) async fn delete_preview(&self, of: InstanceId, id: &str) -> Result<bool, ApiError> {
        let _turn = self.turn().await?;
        let delete = query("DELETE FROM previews WHERE instance_id = $1 AND id = $2");
        let delete = delete.bind(of.to_string()).bind(id);
        Ok(delete.execute(&self.pool).answered().await?.rows_affected() > 0)
    }

    /// For a revocation, since a preview can outlast its token and so the row that revokes that.
    pub(super) async fn delete_previews_made_with(
        &self,
        connection: &mut AnyConnection,
        tenant: Option<&str>,
        token_id: &str,
    ) -> Result<(), ApiError> {
        // A row that is locked is being deleted already.
        let delete = query(AssertSqlSafe(format!(
            "DELETE FROM previews WHERE id IN (SELECT id FROM previews
             WHERE tenant = COALESCE($1, tenant) AND REPLACE(token_ids, $2, '') <> token_ids {})",
            self.skip_locked()
        )));
        let quoted = serde_json::to_string(token_id).map_err(ApiError::internal)?;
        let delete = delete.bind(tenant).bind(quoted);
        delete.execute(connection).answered().await.map(drop)
    }
}

impl FromRow<'_, AnyRow> for PreviewRecord {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        let port: i64 = row.try_get("port")?;
        let secret_hash: String = row.try_get("secret_hash")?;
        Ok(Self {
            id: row.try_get("id")?,
            instance: columns::id(row, "instance_id")?,
            port: port.try_into().map_err(sqlx::Error::decode)?,
            secret_hash: Some(secret_hash).filter(|hash| !hash.is_empty()),
            created_at: columns::time(row, "created_at")?,
            expires_at: columns::time(row, "expires_at")?,
            maker: Maker {
                tenant: row.try_get("tenant")?,
                signing_key: row.try_get("signing_key")?,
                token_ids: columns::json(row, "token_ids")?,
                token_origin: row.try_get("token_origin")?,
            },
        })
    }
}
