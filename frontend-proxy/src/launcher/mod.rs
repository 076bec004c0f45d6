//! Starts a container for an instance, stops it, and removes it with the instance.
//!
//! The registry holds what should be, and any node may write that. For each engine one node, its
//! driver, makes it so. Each step moves a row on only from the phase that it expects, and can be
//! repeated, so whatever a crash leaves undone the next driver finishes.

mod boot;
#[cfg(feature = "launcher")]
mod docker;
mod driver;
mod engine;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
#[cfg(feature = "launcher")]
mod kubernetes;
mod reconcile;
mod spec;
mod steps;
mod templates;

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use serde_json::{Map, Value};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use towline_shared::{ApiError, InstanceId, Reason};

use self::driver::Driver;
use self::engine::Engine;
use self::settings::{Settings, Target};
pub(crate) use self::spec::{Base, Spec, wants_no_network};
pub(crate) use self::templates::{Template, Templates};
use crate::joins::Joins;
use crate::registry::{EngineLimits, NewLaunch, Registry};
use crate::sandbox::Sandboxes;
use crate::settings::launcher as settings;

/// How often a node looks whether it is its engine's driver.
const ELECTION_PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct Launcher {
    engine: Box<dyn Engine>,
    registry: Registry,
    sandboxes: Arc<Sandboxes>,
    joins: Joins,
    settings: Settings,
    pub(crate) templates: Templates,
    node: String,
    is_driver: watch::Sender<bool>,
}

impl Launcher {
    /// `None` unless the settings name an engine. `node` is this one's ID in a cluster.
    pub(crate) async fn connect(
        settings: Settings,
        registry: &Registry,
        sandboxes: &Arc<Sandboxes>,
        joins: &Joins,
        node: Option<&str>,
    ) -> anyhow::Result<Option<Arc<Self>>> {
        settings.check()?;
        let Some(target) = &settings.launcher else {
            return Ok(None);
        };
        let random = || uuid::Uuid::new_v4().to_string();
        let mark = registry.key("launcher", || Ok(random())).await?;
        let launcher = Self {
            engine: connect(target, &settings, mark).await?,
            registry: registry.clone(),
            sandboxes: sandboxes.clone(),
            joins: joins.clone(),
            settings,
            templates: Templates::default(),
            node: node.map_or_else(random, str::to_owned),
            is_driver: watch::Sender::default(),
        };
        launcher.load_templates().await?;
        launcher.elect().await;
        Ok(Some(Arc::new(launcher)))
    }

    /// Reads the file of templates. After an error, those from before stay.
    pub(crate) async fn load_templates(&self) -> anyhow::Result<()> {
        let Some(file) = &self.settings.launcher_templates else {
            return Ok(());
        };
        let load = async {
            let text = tokio::fs::read_to_string(file).await?;
            let check = |spec: &Spec, idle_stop| self.check(spec, idle_stop);
            self.templates.load(&text, &self.settings, check)
        };
        let loaded = load.await;
        loaded.with_context(|| format!("cannot use the templates in {}", file.display()))
    }

    /// The container that a creation's fields ask for, and the names of those that mean nothing.
    pub(crate) fn parse(
        &self,
        fields: Map<String, Value>,
        base: Base<'_>,
        idle_stop: Option<Duration>,
    ) -> Result<(Spec, Vec<String>), ApiError> {
        let (spec, ignored) = Spec::parse(fields, base, &self.settings)?;
        self.check(&spec, idle_stop)?;
        Ok((spec, ignored))
    }

    fn check(&self, spec: &Spec, idle_stop: Option<Duration>) -> Result<(), ApiError> {
        let no_isolation = self.engine.why_no_isolation().filter(|_| spec.is_isolated);
        let lacks = [
            ("idle_stop", idle_stop.and(self.engine.why_no_stop())),
            ("network = none", no_isolation),
        ];
        match lacks.into_iter().find_map(|(what, why)| Some((what, why?))) {
            Some((what, why)) => Err(ApiError::new(
                Reason::NotSupported,
                format!("{what} cannot be honoured: {why}"),
            )),
            None => self.engine.check(spec),
        }
    }

    /// The row of a plain launch on this node's engine.
    pub(crate) fn row(&self, spec: &Spec) -> NewLaunch {
        NewLaunch {
            engine: self.engine_name().to_owned(),
            spec: spec.encode(),
            boot: spec.boot.encode(),
            snapshot: None,
            idle_stop: None,
            pool: None,
            is_isolated: spec.is_isolated,
        }
    }

    pub(crate) fn engine_name(&self) -> &str {
        self.engine.name()
    }

    pub(crate) fn is_driver(&self) -> bool {
        *self.is_driver.borrow()
    }

    /// Removes the container of an instance that has left the registry. If that fails, a later round
    /// of reconciling does it.
    pub(crate) async fn remove(&self, id: InstanceId) {
        if let Err(error) = self.engine.remove(id).await {
            tracing::warn!(instance = %id, error = format!("{error:#}"), "cannot remove a container yet");
        }
    }

    /// Drives the engine whenever no other node does, until `stop`. Containers outlive the frontend.
    pub(crate) async fn run(self: &Arc<Self>, stop: &CancellationToken) {
        let until_it_is = async |wanted| {
            while self.is_driver() != wanted {
                sleep(ELECTION_PERIOD).await;
                self.elect().await;
            }
        };
        let take_turns = async {
            loop {
                until_it_is(true).await;
                tokio::select! {
                    never = Driver::run(self) => match never {},
                    () = until_it_is(false) => {}
                }
            }
        };
        stop.run_until_cancelled(take_turns).await;
    }

    /// Runs `serve` on the engine's socket whenever this node is the driver, if the engine has one.
    pub(crate) async fn with_socket(&self, serve: impl AsyncFn(&Path) -> Infallible) {
        let mut is_driver = self.is_driver.subscribe();
        while let Some(path) = self.engine.socket()
            && is_driver.wait_for(|&it| it).await.is_ok()
        {
            tokio::select! {
                never = serve(path) => match never {},
                _ = is_driver.wait_for(|&it| !it) => {}
            }
        }
    }

    /// While the registry is away nothing changes, since no other node can take over either.
    async fn elect(&self) {
        let limits = EngineLimits {
            no_stop: self.engine.why_no_stop().map(str::to_owned),
            no_snapshot: self.engine.why_no_snapshot().map(str::to_owned),
            no_gateway: self.engine.why_no_gateway().map(str::to_owned),
        };
        let (name, node) = (self.engine_name(), &self.node);
        if let Ok(is_driver) = self.registry.drive_engine(name, node, &limits).await {
            self.is_driver.send_replace(is_driver);
        }
    }
}

/// `mark` tells this registry's containers from all others.
#[cfg(feature = "launcher")]
async fn connect(
    target: &Target,
    settings: &Settings,
    mark: String,
) -> anyhow::Result<Box<dyn Engine>> {
    Ok(match target {
        Target::Socket(socket) => Box::new(docker::Docker::connect(socket, settings, mark).await?),
        Target::Kubernetes => Box::new(kubernetes::Kubernetes::connect(settings, mark).await?),
    })
}

#[cfg(not(feature = "launcher"))]
async fn connect(_: &Target, _: &Settings, _: String) -> anyhow::Result<Box<dyn Engine>> {
    anyhow::bail!("--launcher needs a build with the feature `launcher`")
}
