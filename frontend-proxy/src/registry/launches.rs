//! The table of launched containers. A row goes when its instance does.

use std::time::Duration;

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, FromRow, Row, query, query_as};
use towline_shared::{ApiError, InstanceId};

use super::{Pending, Registry, columns, now};

/// Where a launch is. Any node writes what it wishes for, and the node that drives the engine moves
/// the row on from there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Its container is to be made, or started again.
    Starting,
    Booting,
    Ready,
    Failed,
    Stopping,
    Stopped,
    /// Stopping for want of activity.
    Idling,
    /// Stopped until the next request.
    Idle,
}

/// What every node needs to know of a launch.
#[derive(Debug)]
pub(crate) struct Life {
    pub(crate) phase: Phase,
    /// Why it failed, or what it waits for.
    pub(crate) reason: Option<String>,
    pub(crate) engine: String,
    pub(crate) idle_stop: Option<Duration>,
    /// Whether it has no network.
    pub(crate) is_isolated: bool,
    /// Whether it is a warm sandbox, which exists for no caller.
    pub(crate) is_unclaimed: bool,
}

pub(crate) struct NewLaunch {
    pub(crate) engine: String,
    pub(crate) spec: String,
    pub(crate) boot: String,
    pub(crate) snapshot: Option<InstanceId>,
    pub(crate) idle_stop: Option<Duration>,
    pub(crate) pool: Option<String>,
    pub(crate) is_isolated: bool,
}

pub(crate) struct LaunchSummary {
    pub(crate) id: InstanceId,
    pub(crate) engine: String,
    pub(crate) phase: Phase,
    pub(crate) snapshot: Option<InstanceId>,
    pub(crate) run: LastRun,
}

/// What is on record of a container's latest start.
pub(crate) enum LastRun {
    /// It has had none, or its files have gone since.
    NoFiles,
    /// It has files, from a start that was not recorded.
    Unknown,
    Known(String),
}

pub(crate) struct LaunchRecord {
    pub(crate) summary: LaunchSummary,
    pub(crate) spec: Option<String>,
    pub(crate) boot: String,
    pub(crate) secret_hash: String,
    /// The time since the row was last written.
    pub(crate) unattended: Duration,
}

impl Registry {
    pub(crate) async fn launches(&self) -> Result<Vec<LaunchSummary>, ApiError> {
        let select = query_as("SELECT instance_id, engine, phase, snapshot_id, run FROM launches");
        select.fetch_all(&self.pool).answered().await
    }

    pub(crate) async fn launch(&self, id: InstanceId) -> Result<Option<LaunchRecord>, ApiError> {
        let select = query_as(
            "SELECT instance_id, engine, phase, snapshot_id, run, spec, boot, attended_at, secret_hash
             FROM launches JOIN instances ON id = instance_id WHERE instance_id = $1",
        );
        let select = select.bind(id.to_string());
        select.fetch_optional(&self.pool).answered().await
    }

    /// Moves a launch on. `false` means that it is no longer at `from`, or no longer there.
    pub(crate) async fn advance_launch(
        &self,
        id: InstanceId,
        from: Phase,
        to: Phase,
        reason: &str,
    ) -> Result<bool, ApiError> {
        let update = query(
            "UPDATE launches SET phase = $3, failure = NULLIF($4, ''), attended_at = $5
             WHERE instance_id = $1 AND phase = $2",
        )
        .bind(id.to_string())
        .bind(from.name())
        .bind(to.name())
        .bind(reason)
        .bind(now());
        let has_moved = update.execute(&self.pool).answered().await?.rows_affected() > 0;
        if has_moved {
            self.tell_of_launch(id).await;
        }
        Ok(has_moved)
    }

    /// Records a start of the container, and moves the launch to booting if it is still at `from`.
    pub(crate) async fn begin_run(
        &self,
        id: InstanceId,
        from: Phase,
        run: &str,
    ) -> Result<(), ApiError> {
        let update = query(
            "UPDATE launches SET run = $3, failure = NULL, attended_at = $4,
             phase = CASE WHEN phase = $2 THEN 'booting' ELSE phase END WHERE instance_id = $1",
        );
        let update = update.bind(id.to_string()).bind(from.name());
        let update = update.bind(run).bind(now());
        update.execute(&self.pool).answered().await?;
        self.tell_of_launch(id).await;
        Ok(())
    }

    pub(crate) async fn set_run(&self, id: InstanceId, run: LastRun) -> Result<(), ApiError> {
        let sql = "UPDATE launches SET run = $2 WHERE instance_id = $1";
        self.set(sql, id, run.as_stored()).await
    }

    pub(crate) async fn set_spec(&self, id: InstanceId, spec: &str) -> Result<(), ApiError> {
        let sql = "UPDATE launches SET spec = $2 WHERE instance_id = $1";
        self.set(sql, id, Some(spec)).await
    }

    /// Has its next container made from `snapshot`, which is kept for as long as the launch is.
    pub(crate) async fn set_origin(
        &self,
        id: InstanceId,
        snapshot: Option<InstanceId>,
    ) -> Result<(), ApiError> {
        let sql = "UPDATE launches SET snapshot_id = $2 WHERE instance_id = $1";
        self.set(sql, id, snapshot.map(|it| it.to_string()).as_deref())
            .await
    }

    async fn set(
        &self,
        sql: &'static str,
        id: InstanceId,
        value: Option<&str>,
    ) -> Result<(), ApiError> {
        let update = query(sql).bind(id.to_string()).bind(value);
        update.execute(&self.pool).answered().await.map(drop)
    }

    /// The launches that have been ready for longer than their `idle_stop`, with that.
    pub(crate) async fn due_to_idle(&self) -> Result<Vec<(InstanceId, Duration)>, ApiError> {
        let select = query(
            "SELECT instance_id, idle_stop FROM launches
             WHERE phase = 'ready' AND idle_stop IS NOT NULL AND idle_stop <= $1 - attended_at",
        );
        let select = select.bind(now()).try_map(|row: AnyRow| {
            let id = columns::id(&row, "instance_id")?;
            Ok((id, columns::duration(&row, "idle_stop")?))
        });
        select.fetch_all(&self.pool).answered().await
    }
}

pub(super) async fn insert(
    connection: &mut AnyConnection,
    id: InstanceId,
    launch: &NewLaunch,
) -> Result<(), ApiError> {
    let insert = query(
        "INSERT INTO launches (instance_id, engine, phase, boot, attended_at, spec, snapshot_id, idle_stop, pool, is_isolated)
         VALUES ($1, $2, 'creating', $3, $4, $5, $6, $7, $8, $9)",
    )
    .bind(id.to_string())
    .bind(&launch.engine)
    .bind(&launch.boot)
    .bind(now())
    .bind(&launch.spec)
    .bind(launch.snapshot.map(|id| id.to_string()))
    .bind(launch.idle_stop.map(columns::microseconds))
    .bind(&launch.pool)
    .bind(i64::from(launch.is_isolated));
    insert.execute(connection).answered().await.map(drop)
}

impl Phase {
    const NAMES: [(Self, &str); 8] = [
        (Self::Starting, "creating"),
        (Self::Booting, "booting"),
        (Self::Ready, "ready"),
        (Self::Failed, "failed"),
        (Self::Stopping, "stopping"),
        (Self::Stopped, "stopped"),
        (Self::Idling, "idling"),
        (Self::Idle, "idle"),
    ];

    /// Whether the engine's driver has yet to act on it.
    pub(crate) fn is_passing(self) -> bool {
        matches!(
            self,
            Self::Starting | Self::Booting | Self::Stopping | Self::Idling
        )
    }

    pub(super) fn of(row: &AnyRow, column: &str) -> sqlx::Result<Self> {
        let name: &str = row.try_get(column)?;
        let known = Self::NAMES.iter().find(|(_, known)| *known == name);
        let unknown = || sqlx::Error::Decode(format!("unknown phase {name:?}").into());
        known.map(|&(phase, _)| phase).ok_or_else(unknown)
    }

    pub(super) fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }
}

impl LastRun {
    pub(crate) fn has_files(&self) -> bool {
        !matches!(self, Self::NoFiles)
    }

    pub(crate) fn is(&self, run: &str) -> bool {
        matches!(self, Self::Known(last) if last == run)
    }

    fn from_stored(text: Option<String>) -> Self {
        match text {
            None => Self::NoFiles,
            Some(run) if run.is_empty() => Self::Unknown,
            Some(run) => Self::Known(run),
        }
    }

    fn as_stored(&self) -> Option<&str> {
        match self {
            Self::NoFiles => None,
            Self::Unknown => Some(""),
            Self::Known(run) => Some(run.as_str()),
        }
    }
}

impl Life {
    pub(super) fn of(row: &AnyRow, phase_column: &str) -> sqlx::Result<Self> {
        Ok(Self {
            phase: Phase::of(row, phase_column)?,
            reason: row.try_get("failure")?,
            engine: row.try_get("engine")?,
            idle_stop: columns::optional(row, "idle_stop", columns::duration)?,
            is_isolated: row.try_get::<i64, _>("is_isolated")? != 0,
            is_unclaimed: row.try_get::<Option<&str>, _>("pool")?.is_some(),
        })
    }
}

impl FromRow<'_, AnyRow> for LaunchSummary {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            id: columns::id(row, "instance_id")?,
            engine: row.try_get("engine")?,
            phase: Phase::of(row, "phase")?,
            snapshot: columns::optional(row, "snapshot_id", columns::id)?,
            run: LastRun::from_stored(row.try_get("run")?),
        })
    }
}

impl FromRow<'_, AnyRow> for LaunchRecord {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        let unattended = now() - row.try_get::<i64, _>("attended_at")?;
        Ok(Self {
            summary: LaunchSummary::from_row(row)?,
            spec: row.try_get("spec")?,
            boot: row.try_get("boot")?,
            secret_hash: row.try_get("secret_hash")?,
            unattended: Duration::from_micros(unattended.try_into().unwrap_or(0)),
        })
    }
}
