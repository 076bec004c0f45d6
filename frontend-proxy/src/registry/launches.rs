//! The table of launched containers. A row goes when its instance does.

use std::time::Duration;

use sqlx::any::AnyRow;
use sqlx::{FromRow, Row, query, query_as};
use towline_shared::{ApiError, InstanceId};

use super::{Pending, Registry, columns, now};

/// How far a launch has come. It only moves down this list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Phase {
    Creating,
    Booting,
    Ready,
    Failed(String),
}

pub(crate) struct LaunchRecord {
    pub(crate) id: InstanceId,
    pub(crate) engine: String,
    pub(crate) phase: Phase,
    pub(crate) boot: String,
    /// The time since a frontend last said that it is creating the container.
    pub(crate) unattended: Duration,
}

impl Registry {
    pub(crate) async fn insert_launch(
        &self,
        id: InstanceId,
        engine: &str,
        boot: &str,
    ) -> Result<(), ApiError> {
        let _turn = self.turn().await?;
        let insert = query(
            "INSERT INTO launches (instance_id, engine, phase, boot, attended_at)
             VALUES ($1, $2, 'creating', $3, $4)",
        )
        .bind(id.to_string())
        .bind(engine)
        .bind(boot)
        .bind(now());
        insert.execute(&self.pool).answered().await.map(drop)
    }

    pub(crate) async fn launches(&self) -> Result<Vec<LaunchRecord>, ApiError> {
        let select =
            query_as("SELECT instance_id, engine, phase, failure, boot, attended_at FROM launches");
        select.fetch_all(&self.pool).answered().await
    }

    /// Moves a launch on, or keeps it where it is and notes that it is attended. `false` means that
    /// it is no longer at `from`, or no longer there.
    pub(crate) async fn advance_launch(
        &self,
        id: InstanceId,
        from: &Phase,
        to: &Phase,
    ) -> Result<bool, ApiError> {
        let failure = match to {
            Phase::Failed(cause) => cause.as_str(),
            _ => "",
        };
        let update = query(
            "UPDATE launches SET phase = $3, failure = NULLIF($4, ''), attended_at = $5
             WHERE instance_id = $1 AND phase = $2",
        )
        .bind(id.to_string())
        .bind(from.name())
        .bind(to.name())
        .bind(failure)
        .bind(now());
        let updated = update.execute(&self.pool).answered().await?;
        Ok(updated.rows_affected() > 0)
    }
}

impl Phase {
    /// `None` for an instance that was not launched.
    pub(super) fn of(row: &AnyRow) -> sqlx::Result<Option<Self>> {
        let Some(name) = row.try_get::<Option<String>, _>("phase")? else {
            return Ok(None);
        };
        let failure = row
            .try_get::<Option<String>, _>("failure")?
            .unwrap_or_default();
        let phases = [
            Self::Creating,
            Self::Booting,
            Self::Ready,
            Self::Failed(failure),
        ];
        match phases.into_iter().find(|phase| phase.name() == name) {
            None => Err(sqlx::Error::Decode(
                format!("unknown phase {name:?}").into(),
            )),
            known => Ok(known),
        }
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Creating => "creating",
            Self::Booting => "booting",
            Self::Ready => "ready",
            Self::Failed(_) => "failed",
        }
    }
}

impl FromRow<'_, AnyRow> for LaunchRecord {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        let unattended = now() - row.try_get::<i64, _>("attended_at")?;
        Ok(Self {
            id: columns::id(row, "instance_id")?,
            engine: row.try_get("engine")?,
            phase: Phase::of(row)?
                .ok_or_else(|| sqlx::Error::Decode("a launch has no phase".into()))?,
            boot: row.try_get("boot")?,
            unattended: Duration::from_micros(unattended.try_into().unwrap_or(0)),
        })
    }
}
