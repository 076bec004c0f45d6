//! Starts a container for an instance, and removes it with the instance.
//!
//! The registry holds what should be. Each step moves a row on only from the phase that it expects,
//! and whatever a crash or an absent engine leaves undone, `reconcile` finishes.

mod boot;
mod container;
mod engine;
mod executable;
mod image;
mod owner;
mod reconcile;
mod spec;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use towline_shared::text::one_line;
use towline_shared::{ApiError, InstanceId, JoinString};

use self::engine::Engine;
use self::settings::Settings;
use self::spec::Boot;
pub(crate) use self::spec::Spec;
use crate::auth::Caller;
use crate::registry::{Phase, Registry};
use crate::sandbox::Sandboxes;
use crate::settings::launcher as settings;
use crate::tunnels::Tunnels;

/// How often a frontend notes that it is still at work on a launch.
const ATTENDANCE: Duration = Duration::from_secs(5);
/// The containers that are created at once. More only make an engine miss its deadlines.
const MAX_STARTS: usize = 8;
/// Of a failure's cause, in characters. Part of it comes from the sandbox.
const MAX_CAUSE: usize = 2000;

pub(crate) struct Launcher {
    engine: Engine,
    registry: Registry,
    tunnels: Arc<Tunnels>,
    sandboxes: Arc<Sandboxes>,
    settings: Settings,
    starts: Semaphore,
    /// The instances that a task of this frontend is booting.
    booting: Mutex<HashSet<InstanceId>>,
    stopped: CancellationToken,
}

impl Launcher {
    /// `None` unless the settings name an engine.
    pub(crate) async fn connect(
        mut settings: Settings,
        registry: &Registry,
        tunnels: &Arc<Tunnels>,
        sandboxes: &Arc<Sandboxes>,
    ) -> anyhow::Result<Option<Arc<Self>>> {
        let Some(socket) = &settings.launcher else {
            return Ok(None);
        };
        settings.check()?;
        settings.launcher_executor = std::path::absolute(&settings.launcher_executor)?;
        executable::check(&settings.launcher_executor).with_context(|| {
            let file = settings.launcher_executor.display();
            format!("cannot mount {file} into containers; name a static executor with --launcher-executor")
        })?;
        let mark = registry
            .key("launcher", || Ok(uuid::Uuid::new_v4().to_string()))
            .await?;
        let engine = Engine::connect(socket, mark).await;
        let engine = engine.with_context(|| {
            format!("cannot reach the container engine at {socket}; check --launcher")
        })?;
        Ok(Some(Arc::new(Self {
            engine,
            registry: registry.clone(),
            tunnels: tunnels.clone(),
            sandboxes: sandboxes.clone(),
            settings,
            starts: Semaphore::new(MAX_STARTS),
            booting: Mutex::default(),
            stopped: CancellationToken::new(),
        })))
    }

    /// The container that a creation's fields ask for, and the names of those that mean nothing.
    pub(crate) fn parse(
        &self,
        fields: Map<String, Value>,
    ) -> Result<(Spec, Vec<String>), ApiError> {
        Spec::parse(fields, &self.settings)
    }

    /// Returns once the launch is on record. The instance's status tells the rest.
    pub(crate) async fn launch(
        self: &Arc<Self>,
        spec: Spec,
        join: JoinString,
    ) -> Result<(), ApiError> {
        let boot = serde_json::to_string(&spec.boot).map_err(ApiError::internal)?;
        self.registry
            .insert_launch(join.instance, &self.engine.name, &boot)
            .await?;
        let launcher = self.clone();
        self.spawn(async move { launcher.create(spec, &join).await });
        Ok(())
    }

    /// Removes the container of an instance that has left the registry.
    pub(crate) async fn remove(&self, id: InstanceId) {
        self.discard(id, &engine::name_of(id)).await;
    }

    /// Watches the containers until `stop`. They outlive the frontend.
    pub(crate) async fn run(self: &Arc<Self>, stop: &CancellationToken) {
        let _end_tasks = self.stopped.drop_guard_ref();
        let watch = async {
            let mut failed = None::<tokio::time::Instant>;
            loop {
                let untroubled = failed.map_or(Duration::MAX, |failed| failed.elapsed());
                if let Err(error) = self.reconcile(untroubled).await {
                    failed = Some(tokio::time::Instant::now());
                    tracing::warn!(error = format!("{error:#}"), "cannot check the containers");
                }
                sleep(self.settings.launcher_interval).await;
            }
        };
        stop.run_until_cancelled(watch).await;
    }

    async fn create(self: &Arc<Self>, spec: Spec, join: &JoinString) -> Result<(), ApiError> {
        let (id, creating) = (join.instance, &Phase::Creating);
        let start = async {
            self.engine
                .provide(&spec.image, self.settings.launcher_pull_timeout)
                .await?;
            let _turn = self.starts.acquire().await?;
            self.engine.start(&spec, join, &self.settings).await
        };
        let unwanted = async {
            sleep(ATTENDANCE).await;
            while self
                .registry
                .advance_launch(id, creating, creating)
                .await
                .unwrap_or(true)
            {
                sleep(ATTENDANCE).await;
            }
        };
        let started = tokio::select! {
            started = start => started,
            () = unwanted => Err(anyhow::anyhow!("the launch was called off")),
        };
        match started {
            Ok(())
                if self
                    .registry
                    .advance_launch(id, creating, &Phase::Booting)
                    .await? =>
            {
                self.boot(id, spec.boot);
                return Ok(());
            }
            // It was deleted meanwhile.
            Ok(()) => {}
            Err(cause) => self.fail(id, creating, &format!("{cause:#}")).await?,
        }
        self.remove(id).await;
        Ok(())
    }

    /// Does nothing if this frontend is already at it.
    fn boot(self: &Arc<Self>, id: InstanceId, boot: Boot) {
        if !self.booting.lock().insert(id) {
            return;
        }
        let launcher = self.clone();
        self.spawn(async move {
            let sandbox = launcher.sandboxes.get(Arc::new(Caller::frontend()), id);
            let booted = boot
                .run(&sandbox, launcher.settings.launcher_boot_timeout)
                .await;
            let recorded = match booted {
                Ok(()) => launcher
                    .registry
                    .advance_launch(id, &Phase::Booting, &Phase::Ready)
                    .await
                    .map(drop),
                Err(cause) => {
                    let cause = launcher.engine.with_last_words(id, cause.to_string()).await;
                    launcher.fail(id, &Phase::Booting, &cause).await
                }
            };
            launcher.booting.lock().remove(&id);
            recorded
        });
    }

    async fn fail(&self, id: InstanceId, from: &Phase, cause: &str) -> Result<(), ApiError> {
        let failed = Phase::Failed(one_line(cause, MAX_CAUSE));
        if self.registry.advance_launch(id, from, &failed).await? {
            // The cause stays out of the log, since a sandbox can put anything into it.
            tracing::warn!(instance = %id, "a launched instance failed; its status_reason has the cause");
            self.tunnels.wake(id);
        }
        Ok(())
    }

    async fn discard(&self, id: InstanceId, container: &str) {
        if let Err(error) = self.engine.remove(container).await {
            tracing::warn!(instance = %id, error = format!("{error:#}"), "cannot remove a container yet");
        }
    }

    /// Only the registry can fail `work`. It logs that, and `reconcile` takes the launch up again.
    fn spawn(&self, work: impl Future<Output = Result<(), ApiError>> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(work));
    }
}
