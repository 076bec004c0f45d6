//! What E2B's API keeps of an instance: how it was created, and what ends it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, FromRow, Row, query, query_as};
use towline_shared::{ApiError, InstanceId};

use super::instances::RECORDS;
use super::{Cursor, Pending, Phase, Record, Registry, columns, now};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "format", rename = "1")]
pub(crate) struct E2bOptions {
    /// The template or snapshot, as the caller named it.
    pub(crate) template: String,
    pub(crate) metadata: BTreeMap<String, String>,
    pub(crate) on_timeout: OnTimeout,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnTimeout {
    Delete,
    Stop,
    /// Stop, until the next request wakes it.
    Idle,
}

pub(crate) struct E2bRecord {
    pub(crate) record: Record,
    /// `None` for an instance that was created in another way.
    pub(crate) options: Option<E2bOptions>,
    pub(crate) stop_at: Option<Timestamp>,
    /// Its launch settings, as they are stored.
    pub(crate) spec: Option<String>,
}

/// A sandbox that runs past its `stop_at`, or that a request would still wake.
pub(crate) struct Overdue {
    pub(crate) id: InstanceId,
    pub(crate) options: E2bOptions,
    pub(crate) stop_at: Timestamp,
    pub(crate) ready_since: Timestamp,
    pub(crate) is_idle: bool,
}

/// An instance has one or the other.
#[derive(Clone, Copy)]
pub(crate) enum Deadline {
    Delete(Timestamp),
    Stop(Timestamp),
}

impl Registry {
    pub(crate) async fn e2b_record(&self, id: InstanceId) -> Result<Option<E2bRecord>, ApiError> {
        let sql = format!("SELECT e2b, stop_at, spec, {RECORDS} WHERE id = $1");
        let select = query_as(AssertSqlSafe(sql)).bind(id.to_string());
        select.fetch_optional(&self.pool).answered().await
    }

    /// The next `limit` of those that E2B's API created.
    pub(crate) async fn e2b_records(
        &self,
        tenant: Option<&str>,
        after: Option<Cursor>,
        newest_first: bool,
        limit: usize,
    ) -> Result<Vec<E2bRecord>, ApiError> {
        let (beyond, order, start) = match newest_first {
            true => ("<", "DESC", i64::MAX),
            false => (">", "ASC", 0),
        };
        let of_tenant = tenant.map_or("", |_| "AND tenant = $4");
        let sql = format!(
            "SELECT e2b, stop_at, spec, {RECORDS}
             WHERE e2b IS NOT NULL AND (created_at, id) {beyond} ($2, $3) {of_tenant}
             ORDER BY created_at {order}, id {order} LIMIT $1"
        );
        let (time, id) = after.map_or((start, String::new()), |it| (it.0, it.1.to_string()));
        let select = query_as(AssertSqlSafe(sql)).bind(limit as i64);
        let select = select.bind(time).bind(id);
        let select = tenant.into_iter().fold(select, |all, it| all.bind(it));
        select.fetch_all(&self.pool).answered().await
    }

    /// With `only_later`, a later deadline of the same kind stays, and so does the lack of any.
    pub(crate) async fn set_deadline(
        &self,
        id: InstanceId,
        deadline: Deadline,
        only_later: bool,
    ) -> Result<(), ApiError> {
        let (own, other, time) = match deadline {
            Deadline::Delete(time) => ("expires_at", "stop_at", time),
            Deadline::Stop(time) => ("stop_at", "expires_at", time),
        };
        let mut sql = format!("UPDATE instances SET {own} = $2, {other} = NULL WHERE id = $1");
        if only_later {
            sql += &format!(" AND ({own} < $2 OR {other} IS NOT NULL)");
        }
        let _turn = self.turn().await?;
        let update = query(AssertSqlSafe(sql)).bind(id.to_string());
        let update = update.bind(time.as_microsecond());
        update.execute(&self.pool).answered().await.map(drop)
    }

    /// Unless someone has moved it since it was read.
    pub(crate) async fn postpone_stop(&self, of: &Overdue, to: Timestamp) -> Result<(), ApiError> {
        let _turn = self.turn().await?;
        let update = query("UPDATE instances SET stop_at = $3 WHERE id = $1 AND stop_at = $2")
            .bind(of.id.to_string())
            .bind(of.stop_at.as_microsecond())
            .bind(to.as_microsecond());
        update.execute(&self.pool).answered().await.map(drop)
    }

    pub(crate) async fn overdue(&self) -> Result<Vec<Overdue>, ApiError> {
        // A cross join has SQLite begin with the index on `stop_at`, and not with every launch.
        // The pattern saves reading, in every round, those that are meant to stay idle.
        let select = query(
            r#"SELECT id, e2b, stop_at, attended_at, phase FROM instances CROSS JOIN launches
             WHERE stop_at <= $1 AND instance_id = id
             AND (phase = 'ready' OR (phase = 'idle' AND e2b LIKE '%"on_timeout":"stop"%'))"#,
        );
        let select = select.bind(now()).try_map(|row: AnyRow| {
            Ok(Overdue {
                id: columns::id(&row, "id")?,
                options: columns::json(&row, "e2b")?,
                stop_at: columns::time(&row, "stop_at")?,
                ready_since: columns::time(&row, "attended_at")?,
                is_idle: row.try_get::<String, _>("phase")? == Phase::Idle.name(),
            })
        });
        select.fetch_all(&self.pool).answered().await
    }
}

impl FromRow<'_, AnyRow> for E2bRecord {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            record: Record::from_row(row)?,
            options: columns::optional(row, "e2b", columns::json)?,
            stop_at: columns::optional(row, "stop_at", columns::time)?,
            spec: row.try_get("spec")?,
        })
    }
}
