//! Stopping, starting and waking a launched sandbox, from any node. Each writes its wish into the
//! registry and waits there for the engine's driver.

use std::time::Duration;

use tokio::time::timeout;
use towline_shared::units::show_duration;
use towline_shared::{ApiError, InstanceId, Reason};

use crate::auth::Caller;
use crate::ownership;
use crate::registry::{Life, Phase, Record, Registry};

pub(crate) struct Lives {
    pub(crate) registry: Registry,
    pub(crate) wait: Duration,
}

enum Step {
    Done,
    Wait,
    MoveTo(Phase),
}

impl Lives {
    pub(crate) async fn stop(&self, caller: &Caller, id: InstanceId) -> Result<(), ApiError> {
        let record = ownership::record(&self.registry, caller, id).await?;
        let limits = self.registry.engine_limits(&life(&record)?.engine).await?;
        if let Some(cause) = limits.no_stop {
            return Err(ApiError::new(Reason::NotSupported, cause));
        }
        let step = |life: &Life, has_asked| match life.phase {
            Phase::Stopping => Ok(Step::Wait),
            // The driver has refused.
            Phase::Ready if has_asked && let Some(cause) = &life.reason => {
                Err(ApiError::new(Reason::NotSupported, cause.clone()))
            }
            Phase::Stopped => Ok(Step::Done),
            // It has stopped, and someone has started it since.
            _ if has_asked => Ok(Step::Done),
            _ => Ok(Step::MoveTo(Phase::Stopping)),
        };
        self.follow(caller, id, "stopping", step).await
    }

    pub(crate) async fn start(&self, caller: &Caller, id: InstanceId) -> Result<(), ApiError> {
        let mut has_begun = false;
        let step = |life: &Life, has_asked| {
            has_begun |= has_asked || matches!(life.phase, Phase::Starting | Phase::Booting);
            match life.phase {
                Phase::Ready => Ok(Step::Done),
                phase if phase.is_passing() => Ok(Step::Wait),
                _ if has_begun => refusal(id, life).map_or(Ok(Step::Done), Err),
                _ => Ok(Step::MoveTo(Phase::Starting)),
            }
        };
        self.follow(caller, id, "starting", step).await
    }

    /// Returns once it is ready, or can no longer become so.
    pub(crate) async fn wake(&self, caller: &Caller, id: InstanceId) -> Result<(), ApiError> {
        let step = |life: &Life, _| match life.phase {
            Phase::Idle => Ok(Step::MoveTo(Phase::Starting)),
            Phase::Idling | Phase::Starting | Phase::Booting => Ok(Step::Wait),
            _ => Ok(Step::Done),
        };
        self.follow(caller, id, "waking", step).await
    }

    /// `step` is also told whether this call has moved the launch.
    async fn follow(
        &self,
        caller: &Caller,
        id: InstanceId,
        doing: &str,
        mut step: impl FnMut(&Life, bool) -> Result<Step, ApiError>,
    ) -> Result<(), ApiError> {
        let follow = async {
            let (mut changes, mut has_asked) = (self.registry.launch_changes(), false);
            loop {
                let record = ownership::record(&self.registry, caller, id).await?;
                let life = life(&record)?;
                match step(life, has_asked)? {
                    Step::Done => return Ok(()),
                    Step::Wait => changes.of_or_soon(id).await,
                    Step::MoveTo(to) => {
                        has_asked |= self.registry.advance_launch(id, life.phase, to, "").await?;
                    }
                }
            }
        };
        self.in_time(&format!("instance {id} is still {doing}"), follow)
            .await
    }

    /// For `work` that waits for an engine. `state` is what holds if that takes too long.
    pub(crate) async fn in_time<T>(
        &self,
        state: &str,
        work: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        timeout(self.wait, work).await.map_err(|_| {
            let message = format!("{state} after {}; that goes on", show_duration(self.wait));
            ApiError::new(Reason::LauncherTimeout, message)
        })?
    }
}

pub(crate) fn life(record: &Record) -> Result<&Life, ApiError> {
    record.launch.as_ref().ok_or_else(|| {
        let id = record.instance_id;
        let message =
            format!("the frontend did not launch instance {id}, so it has no container to act on");
        ApiError::new(Reason::NotLaunched, message)
    })
}

/// Why no tunnel will come unless someone starts it, if that is so.
pub(crate) fn refusal(id: InstanceId, life: &Life) -> Option<ApiError> {
    let (reason, state) = match life.phase {
        Phase::Starting | Phase::Booting | Phase::Ready => return None,
        Phase::Failed => {
            let cause = life.reason.as_deref().unwrap_or_default();
            (Reason::InstanceFailed, format!("has failed: {cause}"))
        }
        Phase::Stopping | Phase::Stopped => (
            Reason::InstanceStopped,
            format!("is stopped; start it with POST /api/agent/{id}/start"),
        ),
        Phase::Idling | Phase::Idle => (
            Reason::InstanceStopped,
            "stopped when it was idle, and watching it does not wake it".to_owned(),
        ),
    };
    Some(ApiError::new(reason, format!("instance {id} {state}")))
}
