//! What the launcher needs of whatever runs containers. One frontend at a time drives an engine, and
//! asks one thing at a time about an instance. It may be killed during any call, so each can be repeated.

use std::path::Path;

use anyhow::bail;
use async_trait::async_trait;
use towline_shared::api::Labels;
use towline_shared::{ApiError, InstanceId, JoinString};

use super::spec::Spec;

/// Towline's own directory in a container, and what is in it.
pub(super) const HOME: &str = "/.towline";
pub(super) const DATA: &str = "/.towline/data";

/// The labels that tell whose a container is.
pub(super) const REGISTRY_LABEL: &str = "towline.registry";
pub(super) const INSTANCE_LABEL: &str = "towline.instance";
pub(super) const NAME_LABEL: &str = "towline.name";

/// The most bytes of a log that [`Engine::last_words`] gives.
pub(super) const MAX_LAST_WORDS: usize = 1000;

pub(super) const REMOVED: &str = "its container was removed";

/// The name of an instance's container, or of its pod and what goes with that.
pub(super) fn name_of(id: InstanceId) -> String {
    format!("towline-{id}")
}

/// A sandbox to start.
pub(super) struct Container<'a> {
    pub(super) join: &'a JoinString,
    pub(super) name: Option<&'a str>,
    pub(super) labels: &'a Labels,
    pub(super) spec: &'a Spec,
    /// Whose files it starts with, in place of its image's.
    pub(super) snapshot: Option<InstanceId>,
}

/// Tells one start of a container from the next.
pub(super) type Run = String;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum State {
    /// The engine has nothing of it, so its files are gone.
    Missing,
    /// It has been started, but waits for something that may yet come, such as a node with room.
    Waiting {
        run: Run,
        reason: String,
    },
    Running(Run),
    /// It ended by itself, was ended by someone, or cannot begin.
    Ended(String),
    /// It went down with its host or its engine, and has its files.
    Interrupted,
}

/// An instance of this registry that the engine has anything of.
pub(super) struct Listed {
    pub(super) instance: InstanceId,
    pub(super) is_running: bool,
}

/// The engine is away or busy, which is no fault of a launch. The step is tried again.
#[derive(Debug)]
pub(super) struct Unreachable(pub(super) String);

impl std::fmt::Display for Unreachable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unreachable {}

#[async_trait]
pub(super) trait Engine: Send + Sync {
    /// The same at every frontend that uses this engine, and across restarts.
    fn name(&self) -> &str;

    /// Refuses, as `not_supported`, what this engine cannot honour.
    fn check(&self, _: &Spec) -> Result<(), ApiError> {
        Ok(())
    }

    /// Why a stop would lose the sandbox's files, if it would.
    fn why_no_stop(&self) -> Option<&'static str> {
        None
    }

    /// The same for one container, which may have been made under other settings.
    async fn why_no_stop_of(&self, _: InstanceId) -> anyhow::Result<Option<&'static str>> {
        Ok(None)
    }

    /// Why it takes no snapshots, if it takes none.
    fn why_no_snapshot(&self) -> Option<&'static str> {
        Some("this launcher takes no snapshots")
    }

    /// Why it cannot keep a sandbox off the network, if it cannot.
    fn why_no_isolation(&self) -> Option<&str> {
        Some("this launcher cannot take a sandbox's network away")
    }

    /// Why a sandbox that has a network cannot have a gateway, if it cannot.
    fn why_no_gateway(&self) -> Option<&'static str> {
        None
    }

    /// Where its driver must listen for the sandboxes that have no network.
    fn socket(&self) -> Option<&Path> {
        None
    }

    /// The slow work before a first start. This alone may be dropped half done.
    async fn fetch(&self, _: &Spec) -> anyhow::Result<()> {
        Ok(())
    }

    /// Starts a container that is not running, making whatever it lacks and keeping its files. It
    /// returns without waiting for one that is [`State::Waiting`].
    async fn start(&self, container: &Container<'_>) -> anyhow::Result<Run>;

    /// Ends it gracefully and keeps its files. Returns once it has ended, or if it is not running.
    async fn stop(&self, id: InstanceId) -> anyhow::Result<()>;

    /// Ends it at once and removes all that it has. One that is gone counts as removed.
    /// What lacks this registry's label is left: the schemas of one database hear each other's news.
    async fn remove(&self, id: InstanceId) -> anyhow::Result<()>;

    async fn list(&self) -> anyhow::Result<Vec<Listed>>;

    async fn state(&self, id: InstanceId) -> anyhow::Result<State>;

    /// For a container of which no start is on record: whether it has had one, and so may hold work.
    async fn has_run(&self, _: InstanceId) -> anyhow::Result<bool> {
        Ok(false)
    }

    /// The last lines of the executor's log. Empty if they cannot be had.
    async fn last_words(&self, id: InstanceId) -> String;

    /// Whether a start would give it the executor or the settings of an earlier frontend. The launcher
    /// then makes it afresh from a snapshot.
    async fn is_outdated(&self, _: &Spec, _: &JoinString) -> anyhow::Result<bool> {
        Ok(false)
    }

    /// The settings of a container whose launch has none on record.
    async fn describe(&self, _: InstanceId) -> anyhow::Result<Spec> {
        bail!("its settings are not on record")
    }

    async fn take_snapshot(&self, _of: InstanceId, _snapshot: InstanceId) -> anyhow::Result<()> {
        bail!("this launcher takes no snapshots")
    }

    /// Each snapshot of this registry that the engine has anything of.
    async fn snapshots(&self) -> anyhow::Result<Vec<InstanceId>> {
        Ok(Vec::new())
    }

    async fn remove_snapshot(&self, _: InstanceId) -> anyhow::Result<()> {
        Ok(())
    }
}
