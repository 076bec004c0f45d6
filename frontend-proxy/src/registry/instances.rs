//! The table of instances.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::str::FromStr;

use jiff::Timestamp;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, AssertSqlSafe, FromRow, Row, query, query_as, query_scalar};
use towline_shared::api::gateway::Gateway;
use towline_shared::{ApiError, Fingerprint, InstanceId, Reason, Secret};

use super::quota::Quota;
use super::{
    E2bOptions, Life, NewLaunch, Pending, Phase, Registry, columns, launches, now, unavailable,
};

/// What follows `SELECT`.
pub(super) const RECORDS: &str = "id, tenant, name, namespace, labels, expires_at, join_key, created_at,
    last_seen, last_activity, executor_version, phase, failure, engine, idle_stop, pool, is_isolated, gateway
    FROM instances LEFT JOIN launches ON instance_id = id";

/// What a caller says of an instance when creating it.
#[derive(Debug, Clone)]
pub(crate) struct Description {
    pub(crate) name: Option<String>,
    pub(crate) namespace: String,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) expires_at: Option<Timestamp>,
    pub(crate) join_key: Option<InstanceId>,
    pub(crate) gateway: Option<Gateway>,
    /// These two are written, but not read back with the rest.
    pub(crate) request: Option<Request>,
    pub(crate) e2b: Option<E2bOptions>,
}

/// The digests by which a repeated create is known.
#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub(crate) key: Fingerprint,
    pub(crate) body: Fingerprint,
}

#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) instance_id: InstanceId,
    pub(crate) tenant: String,
    pub(crate) description: Description,
    pub(crate) created_at: Timestamp,
    pub(crate) last_seen: Option<Timestamp>,
    pub(crate) last_activity: Option<Timestamp>,
    pub(crate) executor_version: Option<String>,
    /// `None` unless the frontend starts its container.
    pub(crate) launch: Option<Life>,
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
pub(crate) struct Cursor(pub(super) i64, pub(super) InstanceId);

pub(crate) struct Member {
    pub(crate) tenant: String,
    pub(crate) has_gateway: bool,
}

/// What the registry makes of an executor's claim to be an instance.
pub(crate) enum Standing {
    Member(Member),
    /// A member whose container is being stopped for want of activity.
    Idling,
    Deleted,
    Lapsed,
    Stranger,
}

impl Registry {
    pub(crate) async fn insert(
        &self,
        id: InstanceId,
        tenant: &str,
        description: &Description,
        secret: &Secret,
        launch: Option<&NewLaunch>,
    ) -> Result<(), ApiError> {
        let turn = self.turn().await?;
        let mut transaction = self.pool.begin().answered().await?;
        let quota = match launch.is_some_and(|launch| launch.pool.is_some()) {
            true => Quota::default(),
            false => self.quota,
        };
        insert(&mut transaction, quota, id, tenant, description, secret).await?;
        if let Some(launch) = launch {
            launches::insert(&mut transaction, id, launch).await?;
        }
        transaction.commit().answered().await?;
        drop(turn);
        if launch.is_some() {
            self.tell_of_launch(id).await;
        }
        Ok(())
    }

    /// The instance that a create with the same key has made, and the digest of its secret.
    pub(crate) async fn made_by(
        &self,
        tenant: &str,
        request: &Request,
    ) -> Result<Option<(InstanceId, String)>, ApiError> {
        let select = query(
            "SELECT id, request_body, secret_hash FROM instances WHERE tenant = $1 AND request_key = $2",
        );
        let select = select.bind(tenant).bind(request.key.to_string());
        let select = select.try_map(|row: AnyRow| {
            let body: String = row.try_get("request_body")?;
            Ok((columns::id(&row, "id")?, body, row.try_get("secret_hash")?))
        });
        match select.fetch_optional(&self.pool).answered().await? {
            Some((id, body, _)) if body != request.body.to_string() => Err(ApiError::new(
                Reason::KeyReused,
                format!("this Idempotency-Key made instance {id}, with another body"),
            )),
            found => Ok(found.map(|(id, _, hash)| (id, hash))),
        }
    }

    pub(crate) async fn get(&self, id: InstanceId) -> Result<Option<Record>, ApiError> {
        let select =
            query_as(AssertSqlSafe(format!("SELECT {RECORDS} WHERE id = $1"))).bind(id.to_string());
        let record = select.fetch_optional(&self.pool).answered().await?;
        Ok(record.map(|record| self.with_last_seen(record)))
    }

    /// The oldest `limit` matches.
    pub(crate) async fn search(
        &self,
        search: &Search<'_>,
        limit: usize,
    ) -> Result<Vec<Record>, ApiError> {
        let filters = [
            ("tenant", search.tenant),
            ("name", search.name),
            ("namespace", search.namespace),
        ];
        let given = || {
            filters
                .iter()
                .filter_map(|&(column, value)| Some((column, value?)))
        };
        // Only the conditions that apply are written, so that the planner can pick their index.
        let mut sql =
            format!("SELECT {RECORDS} WHERE pool IS NULL AND (created_at, id) > ($2, $3)");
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
        let records = select.fetch_all(&self.pool).answered().await?;
        Ok(records
            .into_iter()
            .map(|record| self.with_last_seen(record))
            .collect())
    }

    /// `None` if there is no such instance, or else the first epoch of tunnels with the new secret.
    pub(crate) async fn set_secret(
        &self,
        id: InstanceId,
        secret: &Secret,
    ) -> Result<Option<i64>, ApiError> {
        let _turn = self.turn().await?;
        let replace = async {
            let mut transaction = self.pool.begin().await?;
            // A node's tunnel is let go below, so its instance must not look long unseen.
            let update = query("UPDATE instances SET secret_hash = $2, last_seen = CASE
                 WHEN EXISTS (SELECT 1 FROM tunnels WHERE instance_id = $1 AND node IS NOT NULL) THEN $3 ELSE last_seen END
                 WHERE id = $1");
            let update = update
                .bind(id.to_string())
                .bind(secret.fingerprint().to_string())
                .bind(now());
            if update.execute(&mut *transaction).await?.rows_affected() == 0 {
                return Ok(None);
            }
            let fence = query_scalar(
                "UPDATE tunnels SET node = NULL, epoch = epoch + 1 WHERE instance_id = $1 RETURNING epoch",
            );
            let epoch = fence
                .bind(id.to_string())
                .fetch_optional(&mut *transaction)
                .await?;
            transaction
                .commit()
                .await
                .map(|()| Some(epoch.unwrap_or(0)))
        };
        replace.answered().await
    }

    pub(crate) async fn standing(
        &self,
        id: InstanceId,
        secret: &Secret,
    ) -> Result<Standing, ApiError> {
        let member = query_as(
            "SELECT tenant, COALESCE(phase, ''), COALESCE(gateway, '')
             FROM instances LEFT JOIN launches ON instance_id = id
             WHERE id = $1 AND secret_hash = $2",
        )
        .bind(id.to_string())
        .bind(secret.fingerprint().to_string());
        let member = member.fetch_optional(&self.join_pool).answered().await?;
        if let Some::<(String, String, String)>((tenant, phase, gateway)) = member {
            return Ok(match phase == Phase::Idling.name() {
                true => Standing::Idling,
                false => Standing::Member(Member {
                    tenant,
                    has_gateway: !gateway.is_empty(),
                }),
            });
        }
        let tombstone =
            query_scalar("SELECT lapsed FROM tombstones WHERE id = $1").bind(id.to_string());
        Ok(
            match tombstone.fetch_optional(&self.join_pool).answered().await? {
                None => Standing::Stranger,
                Some(0_i64) => Standing::Deleted,
                Some(_) => Standing::Lapsed,
            },
        )
    }
}

pub(super) async fn insert(
    connection: &mut AnyConnection,
    quota: Quota,
    id: InstanceId,
    tenant: &str,
    description: &Description,
    secret: &Secret,
) -> Result<(), ApiError> {
    let insert = query(
        "INSERT INTO instances (id, tenant, namespace, name, labels, created_at, expires_at, join_key,
         request_key, request_body, gateway, e2b, secret_hash)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)",
    );
    let insert = description.bind(insert, id, tenant);
    let insert = insert.bind(secret.fingerprint().to_string());
    let inserted = insert.execute(&mut *connection).in_time().await;
    inserted.map_err(|error| description.refusal(error, id))?;
    quota.check(connection, tenant).await
}

/// Makes an instance that exists look as if it had just been created.
pub(super) async fn describe(
    connection: &mut AnyConnection,
    id: InstanceId,
    tenant: &str,
    description: &Description,
) -> Result<(), ApiError> {
    let update = query(
        "UPDATE instances SET tenant = $2, namespace = $3, name = $4, labels = $5, created_at = $6,
         expires_at = $7, join_key = $8, request_key = $9, request_body = $10, gateway = $11,
            e2b = $12
         WHERE id = $1",
    );
    let update = description.bind(update, id, tenant);
    let updated = update.execute(connection).in_time().await;
    updated.map_err(|error| description.refusal(error, id))?;
    Ok(())
}

impl Description {
    /// Fills `$1` to `$12`.
    fn bind<'q>(
        &self,
        statement: Query<'q, Any, AnyArguments>,
        id: InstanceId,
        tenant: &str,
    ) -> Query<'q, Any, AnyArguments> {
        let request = self.request.as_ref();
        statement
            .bind(id.to_string())
            .bind(tenant)
            .bind(&self.namespace)
            .bind(&self.name)
            .bind(columns::as_json(&self.labels))
            .bind(now())
            .bind(self.expires_at.map(Timestamp::as_microsecond))
            .bind(self.join_key.map(|key| key.to_string()))
            .bind(request.map(|request| request.key.to_string()))
            .bind(request.map(|request| request.body.to_string()))
            .bind(self.gateway.as_ref().map(columns::as_json))
            .bind(self.e2b.as_ref().map(columns::as_json))
    }

    fn refusal(&self, error: sqlx::Error, id: InstanceId) -> ApiError {
        let database_error = error.as_database_error();
        if !database_error.is_some_and(|error| error.is_unique_violation()) {
            return unavailable(error);
        }
        let namespace = &self.namespace;
        let message = match &self.name {
            Some(name) => format!("the name {name:?} is taken in the namespace {namespace:?}"),
            None => format!("the instance {id} exists, and has had its join string rotated"),
        };
        ApiError::new(Reason::NameTaken, message)
    }
}

impl Default for Description {
    fn default() -> Self {
        Self {
            name: None,
            namespace: "default".to_owned(),
            labels: BTreeMap::new(),
            expires_at: None,
            join_key: None,
            gateway: None,
            request: None,
            e2b: None,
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
        Ok(Self {
            instance_id: columns::id(row, "id")?,
            tenant: row.try_get("tenant")?,
            description: Description {
                name: row.try_get("name")?,
                namespace: row.try_get("namespace")?,
                labels: columns::json(row, "labels")?,
                expires_at: columns::optional(row, "expires_at", columns::time)?,
                join_key: columns::optional(row, "join_key", columns::id)?,
                gateway: columns::optional(row, "gateway", columns::json)?,
                request: None,
                e2b: None,
            },
            created_at: columns::time(row, "created_at")?,
            last_seen: columns::optional(row, "last_seen", columns::time)?,
            last_activity: columns::optional(row, "last_activity", columns::time)?,
            executor_version: row.try_get("executor_version")?,
            launch: columns::optional(row, "phase", Life::of)?,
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
