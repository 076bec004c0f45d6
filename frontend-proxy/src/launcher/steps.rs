//! What the driver does for one instance in each of its phases.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use towline_shared::InstanceId;
use towline_shared::text::one_line;
use towline_shared::units::show_duration;

use super::driver::Driver;
use super::engine::{Container, REMOVED, Run, State, Unreachable};
use super::spec::{Boot, Spec};
use crate::auth::Caller;
use crate::registry::{LastRun, LaunchRecord, LaunchSummary, Phase};

/// Of a failure's cause, in characters. Part of it comes from the sandbox.
const MAX_CAUSE: usize = 2000;
const MAX_BROKEN_STARTS: u32 = 10;
/// How often a booting container is inspected at first, and at last.
const POLLS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(2));
/// A frontend that keeps no launch settings on record writes to the row more often than this while it
/// creates a container. No other can finish that.
const ABANDONED: Duration = Duration::from_secs(30);

impl Driver {
    pub(super) async fn step(&self, id: InstanceId) -> anyhow::Result<()> {
        let Some(launch) = self.registry().launch(id).await? else {
            self.take_snapshots(id, None).await?;
            return self.engine().remove(id).await;
        };
        let phase = launch.summary.phase;
        if launch.summary.engine != self.engine().name() {
            return Ok(());
        }
        // A stop overtook a first start that never got on record, and the sandbox may have served.
        if phase == Phase::Stopping
            && !launch.summary.run.has_files()
            && self.engine().has_run(id).await?
        {
            return self.note_unrecorded_run(id).await;
        }
        if !matches!(phase, Phase::Starting | Phase::Booting) {
            self.take_snapshots(id, Some(&launch)).await?;
        }
        match phase {
            Phase::Starting => self.start(&launch).await,
            Phase::Booting => self.boot(&launch).await,
            Phase::Stopping => self.stop(id, phase, Phase::Stopped).await,
            Phase::Idling => self.stop(id, phase, Phase::Idle).await,
            _ => self.review(&launch.summary).await,
        }
    }

    async fn start(&self, launch: &LaunchRecord) -> anyhow::Result<()> {
        let LaunchSummary { id, phase, run, .. } = &launch.summary;
        let (id, phase, engine) = (*id, *phase, self.engine());
        let state = engine.state(id).await?;
        // Such as one that the engine seemed to have lost.
        if !run.has_files()
            && matches!(state, State::Ended(_) | State::Interrupted)
            && engine.has_run(id).await?
        {
            return self.note_unrecorded_run(id).await;
        }
        if launch.spec.is_none() && !run.has_files() {
            if launch.unattended < ABANDONED {
                return Ok(());
            }
            let cause =
                "it has no container, and an older frontend kept no settings to make one from";
            return self.fail(id, phase, cause).await.map(drop);
        }
        match (state, run) {
            // The last driver started it, and did not live to say so.
            (State::Running(now) | State::Waiting { run: now, .. }, last)
                if !last.is(&now) && !matches!(last, LastRun::Unknown) =>
            {
                return Ok(self.registry().begin_run(id, phase, &now).await?);
            }
            (State::Running(_) | State::Waiting { .. }, _) => engine.stop(id).await?,
            (State::Missing, LastRun::NoFiles) => {}
            (State::Missing, _) => return self.lose(id, phase).await,
            // It was left half made.
            (_, LastRun::NoFiles) => engine.remove(id).await?,
            _ => {}
        }
        let started = self.start_container(launch).await;
        let keeps_breaking = self.keeps_breaking(id, started.as_ref().err()).await;
        match started {
            Ok(Some(run)) => Ok(self.registry().begin_run(id, phase, &run).await?),
            Ok(None) => Ok(()),
            // The registry or the engine was away, which is no fault of the launch.
            Err(cause) if is_transient(&cause) && !keeps_breaking => Err(cause),
            Err(cause) => {
                // If the row has moved on, so may another driver have.
                let has_failed = self.fail(id, phase, &format!("{cause:#}")).await?;
                match has_failed && !run.has_files() && !engine.has_run(id).await? {
                    true => engine.remove(id).await,
                    false => Ok(()),
                }
            }
        }
    }

    /// Notes how a start ended. One that breaks off time after time while the engine answers other
    /// requests, as a copy onto a full disk does, will never succeed.
    async fn keeps_breaking(&self, id: InstanceId, error: Option<&anyhow::Error>) -> bool {
        let has_broken = error.is_some_and(anyhow::Error::is::<Unreachable>)
            && self.engine().state(id).await.is_ok();
        let mut counts = self.broken_starts.lock();
        let count = counts.remove(&id).unwrap_or(0) + 1;
        if has_broken && count < MAX_BROKEN_STARTS {
            counts.insert(id, count);
        }
        has_broken && count == MAX_BROKEN_STARTS
    }

    /// Puts on record that its container holds files, and has the step taken again.
    async fn note_unrecorded_run(&self, id: InstanceId) -> anyhow::Result<()> {
        self.registry().set_run(id, LastRun::Unknown).await?;
        self.registry().hear_of_launch(id);
        Ok(())
    }

    /// `None` if the start has been called off.
    async fn start_container(&self, launch: &LaunchRecord) -> anyhow::Result<Option<Run>> {
        let (id, engine, registry) = (launch.summary.id, self.engine(), self.registry());
        let (spec, join) = (self.spec(launch).await?, self.launcher.joins.derived(id));
        let mut snapshot = launch.summary.snapshot;
        if !launch.summary.run.has_files() && snapshot.is_none() {
            tokio::select! {
                fetched = engine.fetch(&spec) => fetched?,
                () = self.left(id, Phase::Starting) => return Ok(None),
            }
        }
        if launch.summary.run.has_files() && engine.is_outdated(&spec, &join).await? {
            let files = *snapshot.insert(InstanceId::random());
            registry.set_origin(id, snapshot).await?;
            let saved = engine.take_snapshot(id, files).await;
            if saved.is_err() {
                registry.set_origin(id, launch.summary.snapshot).await?;
            }
            saved.context("cannot move its files to a container with today's executor")?;
            registry.set_run(id, LastRun::NoFiles).await?;
            engine.remove(id).await?;
        }
        if launch.secret_hash != join.secret.fingerprint().to_string() {
            registry.set_secret(id, &join.secret).await?;
        }
        let _turn = self.starts.acquire().await?;
        let Some(record) = registry.get(id).await? else {
            return Ok(None);
        };
        let container = Container {
            join: &join,
            name: record.description.name.as_deref(),
            labels: &record.description.labels,
            spec: &spec,
            snapshot,
        };
        engine.start(&container).await.map(Some)
    }

    /// Its settings, which are put on record if they were not.
    async fn spec(&self, launch: &LaunchRecord) -> anyhow::Result<Spec> {
        if let Some(stored) = &launch.spec {
            return Spec::decode(stored);
        }
        let id = launch.summary.id;
        let spec = Spec {
            boot: serde_json::from_str(&launch.boot)?,
            ..self.engine().describe(id).await?
        };
        self.registry().set_spec(id, &spec.encode()).await?;
        Ok(spec)
    }

    async fn boot(&self, launch: &LaunchRecord) -> anyhow::Result<()> {
        let (id, boot) = (
            launch.summary.id,
            serde_json::from_str::<Boot>(&launch.boot)?,
        );
        let settings = &self.launcher.settings;
        let sandbox = self
            .launcher
            .sandboxes
            .get(Arc::new(Caller::frontend()), id);
        let placed = Notify::new();
        let booted = async {
            tokio::select! {
                () = Boot::joined(&sandbox) => {}
                () = placed.notified() => {}
            }
            boot.run(&sandbox, settings.launcher_boot_timeout).await
        };
        tokio::select! {
            booted = booted => match booted {
                Ok(()) => {
                    self.cut_short.lock().remove(&id);
                    self.advance(id, Phase::Booting, Phase::Ready, "").await
                }
                Err(cause) => self.fail_with_log(id, Phase::Booting, cause.to_string()).await,
            },
            state = self.until_down(id, &placed) => self.note_end(id, Phase::Booting, state?).await,
            () = self.left(id, Phase::Booting) => Ok(()),
        }
    }

    /// Watches a booting container, notes what it waits for, and gives the state in which it ends.
    /// `placed` is told once it waits for no node or image.
    async fn until_down(&self, id: InstanceId, placed: &Notify) -> anyhow::Result<State> {
        let limit = self.launcher.settings.launcher_pull_timeout;
        let (start, mut pause, mut noted) = (Instant::now(), POLLS.0, String::new());
        loop {
            sleep(pause).await;
            pause = (pause * 2).min(POLLS.1);
            let reason = match self.engine().state(id).await {
                Ok(State::Waiting { reason, .. }) if start.elapsed() > limit => {
                    let limit = show_duration(limit);
                    return Ok(State::Ended(format!("after {limit}, {reason}")));
                }
                Ok(State::Waiting { reason, .. }) => one_line(&reason, MAX_CAUSE),
                Ok(State::Running(_)) => {
                    placed.notify_one();
                    String::new()
                }
                Ok(down) => return Ok(down),
                // The boot needs no engine.
                Err(_) => continue,
            };
            if reason != noted {
                let booting = Phase::Booting;
                self.advance(id, booting, booting, &reason).await?;
                noted = reason;
            }
        }
    }

    async fn stop(&self, id: InstanceId, from: Phase, to: Phase) -> anyhow::Result<()> {
        if let Some(cause) = self.engine().why_no_stop_of(id).await? {
            return self.advance(id, from, Phase::Ready, cause).await;
        }
        self.engine().stop(id).await?;
        self.advance(id, from, to, "").await
    }

    /// Compares a launch that is at rest with its container.
    async fn review(&self, launch: &LaunchSummary) -> anyhow::Result<()> {
        let LaunchSummary { id, phase, .. } = *launch;
        let boot_id = self.launcher.sandboxes.boot_id(id).await;
        let state = {
            let _turn = self.looks.acquire().await?;
            self.engine().state(id).await?
        };
        match (state, &launch.run, phase) {
            (State::Running(now), LastRun::Unknown, Phase::Ready) => {
                self.registry().set_run(id, LastRun::Known(now)).await?;
            }
            // Someone has started it in the engine.
            (State::Running(now), last, _) if !last.is(&now) => {
                self.registry().begin_run(id, phase, &now).await?;
            }
            // It keeps the cause that it has.
            (State::Missing, LastRun::Unknown, Phase::Failed) => {
                self.registry().set_run(id, LastRun::NoFiles).await?
            }
            (State::Missing, last, _) if last.has_files() => self.lose(id, phase).await?,
            (state, _, Phase::Ready) => self.note_end(id, phase, state).await?,
            _ => {}
        }
        self.boot_ids.lock().extend(boot_id.map(|it| (id, it)));
        Ok(())
    }

    /// For a container that should be running.
    async fn note_end(&self, id: InstanceId, from: Phase, state: State) -> anyhow::Result<()> {
        match state {
            State::Running(_) | State::Waiting { .. } => Ok(()),
            State::Interrupted if from == Phase::Booting && !self.cut_short.lock().insert(id) => {
                self.cut_short.lock().remove(&id);
                let cause = "its container ended twice while it was booting".to_owned();
                self.fail_with_log(id, from, cause).await
            }
            State::Interrupted => self.advance(id, from, Phase::Starting, "").await,
            State::Missing => self.lose(id, from).await,
            State::Ended(cause) => {
                let cause = self.with_log(id, cause).await;
                // One that waits must not begin later. Nothing comes back to a launch that has failed.
                if matches!(self.engine().state(id).await?, State::Waiting { .. }) {
                    self.engine().stop(id).await?;
                }
                if self.fail(id, from, &cause).await? {
                    self.engine().stop(id).await?;
                }
                // If nothing of it is left now, that is no second failure to put in place of this one.
                if self.engine().state(id).await? == State::Missing {
                    self.registry().set_run(id, LastRun::NoFiles).await?;
                }
                Ok(())
            }
        }
    }

    /// Its files are gone. That is told as a failure, and only a start after that begins afresh.
    async fn lose(&self, id: InstanceId, from: Phase) -> anyhow::Result<()> {
        self.fail(id, from, REMOVED).await?;
        Ok(self.registry().set_run(id, LastRun::NoFiles).await?)
    }

    async fn take_snapshots(
        &self,
        id: InstanceId,
        launch: Option<&LaunchRecord>,
    ) -> anyhow::Result<()> {
        for snapshot in self.registry().pending_snapshots(id).await? {
            let take = async {
                let launch = launch.ok_or_else(|| anyhow!("its instance was deleted"))?;
                if !launch.summary.run.has_files() {
                    bail!("its instance has no container");
                }
                let spec = self.spec(launch).await?;
                self.engine().take_snapshot(id, snapshot).await?;
                Ok((spec.image.to_string(), spec.encode()))
            };
            let taken = take.await;
            let taken = taken.map_err(|cause| one_line(&format!("{cause:#}"), MAX_CAUSE));
            self.registry().finish_snapshot(snapshot, id, taken).await?;
        }
        Ok(())
    }

    /// Returns once the launch is no longer at `phase`.
    async fn left(&self, id: InstanceId, phase: Phase) {
        let mut changes = self.registry().launch_changes();
        loop {
            changes.of_or_soon(id).await;
            if let Ok(now) = self.registry().launch(id).await
                && now.is_none_or(|now| now.summary.phase != phase)
            {
                return;
            }
        }
    }

    async fn fail_with_log(
        &self,
        id: InstanceId,
        from: Phase,
        cause: String,
    ) -> anyhow::Result<()> {
        let cause = self.with_log(id, cause).await;
        self.fail(id, from, &cause).await.map(drop)
    }

    async fn with_log(&self, id: InstanceId, cause: String) -> String {
        match self.engine().last_words(id).await.trim() {
            "" => cause,
            log => format!("{cause}; its log ends: {log}"),
        }
    }

    /// Whether it was still at `from`.
    async fn fail(&self, id: InstanceId, from: Phase, cause: &str) -> anyhow::Result<bool> {
        let cause = one_line(cause, MAX_CAUSE);
        let failed = self
            .registry()
            .advance_launch(id, from, Phase::Failed, &cause);
        let has_failed = failed.await?;
        if has_failed {
            // The cause stays out of the log, since a sandbox can put anything into it.
            tracing::warn!(instance = %id, "a launched instance failed; its status_reason has the cause");
        }
        Ok(has_failed)
    }

    /// If the launch is no longer at `from`, whoever moved it has asked for another step.
    async fn advance(
        &self,
        id: InstanceId,
        from: Phase,
        to: Phase,
        reason: &str,
    ) -> anyhow::Result<()> {
        self.registry().advance_launch(id, from, to, reason).await?;
        Ok(())
    }
}

fn is_transient(error: &anyhow::Error) -> bool {
    let refusal = error.downcast_ref::<towline_shared::ApiError>();
    error.is::<Unreachable>() || refusal.is_some_and(|error| error.reason().is_transient())
}
