//! An instance's life as E2B's API has it: it runs until a timeout that callers move, and is then
//! deleted or paused. A pause is a stop.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;
use towline_shared::{ApiError, InstanceId, Reason};

use super::{Fleet, Launch, not_found};
use crate::auth::Caller;
use crate::launcher::Spec;
use crate::lives;
use crate::registry::{
    Cursor, Deadline, Description, E2bOptions, E2bRecord, OnTimeout, Overdue, Phase,
};

/// The timeout of a sandbox that was started by a request, or in any other way that gives none.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

const TICK: Duration = Duration::from_millis(500);

pub(crate) struct E2bSandbox {
    pub(crate) id: InstanceId,
    /// Empty for an instance that was created in another way.
    pub(crate) options: Option<E2bOptions>,
    pub(crate) created_at: Timestamp,
    pub(crate) ends_at: Option<Timestamp>,
    pub(crate) is_paused: bool,
    pub(crate) is_isolated: bool,
    /// In thousandths of a core and in MB, or zero where they are not known.
    pub(crate) cpu_and_memory: (u32, u32),
}

impl Fleet {
    /// Returns once it runs. It is deleted before long unless it is then given a timeout.
    pub(crate) async fn create_e2b(
        &self,
        caller: &Caller,
        mut description: Description,
        launch: Launch,
    ) -> Result<E2bSandbox, ApiError> {
        let began = Timestamp::now();
        // If the caller leaves before the answer, no one else knows of it.
        description.expires_at = Some(began + self.limits.launcher_wait + DEFAULT_TIMEOUT);
        let (join, _) = self.create(caller, description, Some(launch)).await?;
        let id = join.instance;
        self.sandboxes.lives().wake(caller, id).await?;
        let record = self.record(caller, id).await?;
        if let Some(refusal) = lives::refusal(id, lives::life(&record)?) {
            if record.created_at >= crate::registry::as_stored(began) {
                self.delete(caller, id).await?;
                return Err(refusal);
            }
            // An earlier request with the same key made it.
            self.sandboxes.lives().start(caller, id).await?;
        }
        self.e2b_sandbox(caller, id).await
    }

    /// Any instance that the caller reaches.
    pub(crate) async fn e2b_sandbox(
        &self,
        caller: &Caller,
        id: InstanceId,
    ) -> Result<E2bSandbox, ApiError> {
        let found = self.registry.e2b_record(id).await?;
        let found = found.filter(|it| crate::ownership::exists_for(caller, &it.record));
        found.map(E2bSandbox::from).ok_or_else(|| not_found(id))
    }

    /// Up to `limit` of those that E2B's API created and that `keep` holds for, and where more follow.
    pub(crate) async fn e2b_sandboxes(
        &self,
        caller: &Caller,
        (mut after, newest_first): (Option<Cursor>, bool),
        limit: usize,
        keep: impl Fn(&E2bSandbox) -> bool,
    ) -> Result<(Vec<E2bSandbox>, Option<Cursor>), ApiError> {
        const BATCH: usize = 128;
        let (tenant, mut found) = (caller.only_tenant(), Vec::new());
        while found.len() <= limit {
            let batch = self
                .registry
                .e2b_records(tenant, after, newest_first, BATCH);
            let batch = batch.await?;
            after = batch.get(BATCH - 1).map(|it| it.record.cursor());
            let batch = batch.into_iter();
            let batch = batch.map(|it| (it.record.cursor(), E2bSandbox::from(it)));
            found.extend(batch.filter(|(_, sandbox)| keep(sandbox)));
            if after.is_none() {
                break;
            }
        }
        Ok(super::page(found, limit))
    }

    /// Starts it if it is paused, and has it run for at least `timeout`.
    pub(crate) async fn resume(
        &self,
        caller: &Caller,
        id: InstanceId,
        timeout: Duration,
    ) -> Result<E2bSandbox, ApiError> {
        let sandbox = self.e2b_sandbox(caller, id).await?;
        let set = |only_later| {
            let deadline = sandbox.deadline(timeout);
            self.registry.set_deadline(id, deadline, only_later)
        };
        if !sandbox.is_paused {
            set(true).await?;
        }
        match self.sandboxes.lives().start(caller, id).await {
            Err(error) if error.reason() != Reason::NotLaunched => return Err(error),
            _ if sandbox.is_paused => set(sandbox.options.is_none()).await?,
            _ => {}
        }
        Ok(sandbox)
    }

    pub(crate) async fn set_timeout(
        &self,
        caller: &Caller,
        id: InstanceId,
        timeout: Duration,
    ) -> Result<(), ApiError> {
        let sandbox = self.e2b_sandbox(caller, id).await?;
        if sandbox.is_paused {
            let message = format!("sandbox {id} is paused; connect to it first");
            return Err(ApiError::new(Reason::InstanceNotFound, message));
        }
        let deadline = sandbox.deadline(timeout);
        self.registry.set_deadline(id, deadline, false).await
    }

    /// It is then kept until it is deleted.
    pub(crate) async fn pause(&self, caller: &Caller, id: InstanceId) -> Result<(), ApiError> {
        let sandbox = self.e2b_sandbox(caller, id).await?;
        if sandbox.is_paused {
            let message = format!("sandbox {id} is already paused");
            return Err(ApiError::new(Reason::InstanceStopped, message));
        }
        let stopped = self.sandboxes.lives().stop(caller, id).await;
        // To E2B's clients, a conflict means that it is paused.
        stopped.map_err(|error| match error.reason() {
            Reason::NotLaunched => ApiError::new(Reason::NotSupported, error.message()),
            _ => error,
        })?;
        let Some(options) = sandbox.options else {
            return Ok(());
        };
        let (registry, now) = (&self.registry, Deadline::Stop(Timestamp::now()));
        registry.set_deadline(id, now, false).await?;
        if options.on_timeout == OnTimeout::Idle {
            let idle = registry.advance_launch(id, Phase::Stopped, Phase::Idle, "");
            idle.await?;
        }
        Ok(())
    }

    /// A failure of the registry is logged there, and the next round tries again.
    pub(super) async fn stop_overdue_sandboxes(&self) -> Infallible {
        loop {
            sleep(TICK).await;
            for overdue in self.registry.overdue().await.unwrap_or_default() {
                let _ = self.stop_overdue(&overdue).await;
            }
        }
    }

    async fn stop_overdue(&self, overdue: &Overdue) -> Result<(), ApiError> {
        let (id, wakes) = (overdue.id, overdue.options.on_timeout == OnTimeout::Idle);
        if overdue.is_idle {
            if !wakes {
                let registry = &self.registry;
                let stopped = registry.advance_launch(id, Phase::Idle, Phase::Stopped, "");
                stopped.await?;
            }
            return Ok(());
        }
        if overdue.ready_since > overdue.stop_at {
            let later = overdue.ready_since + DEFAULT_TIMEOUT;
            return self.registry.postpone_stop(overdue, later).await;
        }
        let to = if wakes {
            Phase::Idling
        } else {
            Phase::Stopping
        };
        if self
            .registry
            .advance_launch(id, Phase::Ready, to, "")
            .await?
        {
            tracing::info!(instance = %id, "stopping a sandbox at its timeout");
            // So that requests wait to wake it, and do not go to an executor that is ending.
            if let Some(tunnel) = self.tunnels.get(id).filter(|_| wakes) {
                tunnel.close(None);
            }
        }
        Ok(())
    }
}

impl E2bSandbox {
    pub(crate) fn template(&self) -> &str {
        self.options.as_ref().map_or("", |it| &it.template)
    }

    pub(crate) fn on_timeout(&self) -> OnTimeout {
        let options = self.options.as_ref();
        options.map_or(OnTimeout::Delete, |it| it.on_timeout)
    }

    fn deadline(&self, timeout: Duration) -> Deadline {
        match self.on_timeout() {
            OnTimeout::Delete => Deadline::Delete(Timestamp::now() + timeout),
            OnTimeout::Stop | OnTimeout::Idle => Deadline::Stop(Timestamp::now() + timeout),
        }
    }
}

impl From<E2bRecord> for E2bSandbox {
    fn from(found: E2bRecord) -> Self {
        let (record, stop_at) = (found.record, found.stop_at);
        let life = record.launch.as_ref();
        let spec = found.spec.and_then(|spec| Spec::decode(&spec).ok());
        Self {
            id: record.instance_id,
            options: found.options,
            created_at: record.created_at,
            ends_at: stop_at.or(record.description.expires_at),
            is_paused: life.is_some_and(|life| match life.phase {
                Phase::Starting | Phase::Booting | Phase::Ready => false,
                Phase::Stopping | Phase::Stopped | Phase::Failed => true,
                // Before its timeout it is only its template's `idle_stop`, which no caller notices.
                Phase::Idling | Phase::Idle => stop_at.is_some_and(|it| it <= Timestamp::now()),
            }),
            is_isolated: life.is_some_and(|life| life.is_isolated),
            cpu_and_memory: spec.map(|it| it.cpu_and_memory()).unwrap_or_default(),
        }
    }
}
