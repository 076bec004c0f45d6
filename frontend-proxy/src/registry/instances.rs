//! The table of instances.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::str::FromStr;

use http::StatusCode;
use jiff::Timestamp;
use serde::Serialize;
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, FromRow, Row, query, query_as, query_scalar};
use towline_shared::{ApiError, InstanceId, Secret};

use super::{Registry, now, unavailable};

/// What a caller says of an instance when creating it.
#[derive(Debug, Serialize)]
pub(crate) struct Description {
    pub(crate) name: Option<String>,
    pub(crate) namespace: String,
    pub(crate) labels: BTreeMap<String, String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Record {
    pub(crate) instance_id: InstanceId,
    pub(crate) tenant: String,
    #[serde(flatten)]
    pub(crate) description: Description,
    created_at: Timestamp,
    pub(crate) last_seen: Option<Timestamp>,
    pub(crate) executor_version: Option<String>,
}

/// Each part that is given must match.
pub(crate) struct Search<'a> {
    pub(crate) tenant: Option<&'a str>,
    pub(crate) name: Option<&'a str>,
    pub(crate) namespace: Option<&'a str>,
    pub(crate) after: Option<Cursor>,
}

/// A place in the order of creation. It stays valid when its instance is deleted.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cursor(i64, InstanceId);

/// What the registry makes of an executor's claim to be an instance.
pub(crate) enum Standing {
    Member { tenant: String },
    Deleted,
    Stranger,
}

impl Registry {
    pub(crate) async fn insert(
        &self,
        id: InstanceId,
        tenant: &str,
        description: &Description,
        secret: &Secret,
    ) -> Result<(), ApiError> {
        let Description {
            name,
            namespace,
            labels,
        } = description;
        let inserted = query(
            "INSERT INTO instances (id, tenant, namespace, name, labels, secret_hash, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7)",
        )
        .bind(id.to_string())
        .bind(tenant)
        .bind(namespace)
        .bind(name)
        .bind(serde_json::to_string(labels).map_err(ApiError::internal)?)
        .bind(secret.fingerprint().to_string())
        .bind(now())
        .execute(&self.pool)
        .await;
        match (inserted, name) {
            (Err(sqlx::Error::Database(error)), Some(name)) if error.is_unique_violation() => {
                let message = format!("the name {name:?} is taken in the namespace {namespace:?}");
                Err(ApiError::new(StatusCode::CONFLICT, "name_taken", message))
            }
            (result, _) => result.map(drop).map_err(unavailable),
        }
    }

    pub(crate) async fn get(&self, id: InstanceId) -> Result<Option<Record>, ApiError> {
        let select = query_as("SELECT * FROM instances WHERE id = $1").bind(id.to_string());
        select.fetch_optional(&self.pool).await.map_err(unavailable)
    }

    /// The oldest `limit` matches.
    pub(crate) async fn search(
        &self,
        search: &Search<'_>,
        limit: usize,
    ) -> Result<Vec<Record>, ApiError> {
        let columns = [
            ("tenant", search.tenant),
            ("name", search.name),
            ("namespace", search.namespace),
        ];
        let given = || {
            columns
                .iter()
                .filter_map(|&(column, value)| Some((column, value?)))
        };
        // Only the conditions that apply are written, so that the planner can pick their index.
        let mut sql = "SELECT * FROM instances WHERE (created_at, id) > ($2, $3)".to_owned();
        for ((column, _), number) in given().zip(4..) {
            let _ = write!(sql, " AND {column} = ${number}");
        }
        sql.push_str(" ORDER BY created_at, id LIMIT $1");
        let (time, id) = search
            .after
            .map(|Cursor(time, id)| (time, id.to_string()))
            .unwrap_or_default();
        let select = query_as(AssertSqlSafe(sql))
            .bind(limit as i64)
            .bind(time)
            .bind(id);
        let select = given().fold(select, |select, (_, value)| select.bind(value));
        select.fetch_all(&self.pool).await.map_err(unavailable)
    }

    /// Whether there was such an instance.
    pub(crate) async fn delete(&self, id: InstanceId) -> Result<bool, ApiError> {
        let delete = async {
            let mut transaction = self.pool.begin().await?;
            let delete = query("DELETE FROM instances WHERE id = $1").bind(id.to_string());
            if delete.execute(&mut *transaction).await?.rows_affected() == 0 {
                return Ok(false);
            }
            query("INSERT INTO tombstones (id, deleted_at) VALUES ($1, $2)")
                .bind(id.to_string())
                .bind(now())
                .execute(&mut *transaction)
                .await?;
            transaction.commit().await.map(|()| true)
        };
        delete.await.map_err(unavailable)
    }

    /// Whether there was such an instance.
    pub(crate) async fn set_secret(
        &self,
        id: InstanceId,
        secret: &Secret,
    ) -> Result<bool, ApiError> {
        let update = query("UPDATE instances SET secret_hash = $2 WHERE id = $1")
            .bind(id.to_string())
            .bind(secret.fingerprint().to_string());
        Ok(update
            .execute(&self.pool)
            .await
            .map_err(unavailable)?
            .rows_affected()
            > 0)
    }

    pub(crate) async fn standing(
        &self,
        id: InstanceId,
        secret: &Secret,
    ) -> Result<Standing, ApiError> {
        let member =
            query_scalar("SELECT tenant FROM instances WHERE id = $1 AND secret_hash = $2")
                .bind(id.to_string())
                .bind(secret.fingerprint().to_string());
        if let Some(tenant) = member
            .fetch_optional(&self.pool)
            .await
            .map_err(unavailable)?
        {
            return Ok(Standing::Member { tenant });
        }
        let tombstone = query("SELECT id FROM tombstones WHERE id = $1").bind(id.to_string());
        let tombstone = tombstone
            .fetch_optional(&self.pool)
            .await
            .map_err(unavailable)?;
        Ok(tombstone.map_or(Standing::Stranger, |_| Standing::Deleted))
    }

    /// Notes that an executor was heard from. A failure is logged, and costs only that note.
    pub(crate) async fn note_seen(&self, id: InstanceId, version: &str, time: Timestamp) {
        let update = query(
            "UPDATE instances SET last_seen = $2, executor_version = $3
             WHERE id = $1 AND (last_seen IS NULL OR last_seen < $2)",
        )
        .bind(id.to_string())
        .bind(time.as_microsecond())
        .bind(version);
        let _ = update.execute(&self.pool).await.map_err(unavailable);
    }
}

impl Default for Description {
    fn default() -> Self {
        Self {
            name: None,
            namespace: "default".to_owned(),
            labels: BTreeMap::new(),
        }
    }
}

impl Record {
    pub(crate) fn cursor(&self) -> Cursor {
        Cursor(self.created_at.as_microsecond(), self.instance_id)
    }
}

impl FromRow<'_, AnyRow> for Record {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        let time =
            |microseconds| Timestamp::from_microsecond(microseconds).map_err(sqlx::Error::decode);
        Ok(Self {
            instance_id: row
                .try_get::<&str, _>("id")?
                .parse()
                .map_err(sqlx::Error::decode)?,
            tenant: row.try_get("tenant")?,
            description: Description {
                name: row.try_get("name")?,
                namespace: row.try_get("namespace")?,
                labels: serde_json::from_str(row.try_get("labels")?)
                    .map_err(sqlx::Error::decode)?,
            },
            created_at: time(row.try_get("created_at")?)?,
            last_seen: row
                .try_get::<Option<i64>, _>("last_seen")?
                .map(time)
                .transpose()?,
            executor_version: row.try_get("executor_version")?,
        })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.0, self.1)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(time, id): (&str, &str)| Some(Self(time.parse().ok()?, id.parse().ok()?));
        text.split_once('_')
            .and_then(parse)
            .ok_or("expected the `next` of the page before")
    }
}
