//! A node's turn at driving its engine: one task at a time for each instance that needs attention.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use towline_shared::InstanceId;

use super::Launcher;
use super::engine::Engine;
use crate::registry::Registry;

/// The containers that are created at once. More only make an engine miss its deadlines.
const MAX_STARTS: usize = 8;
/// The containers that are inspected at once.
const MAX_LOOKS: usize = 8;

pub(super) struct Driver {
    pub(super) launcher: Arc<Launcher>,
    pub(super) starts: Semaphore,
    pub(super) looks: Semaphore,
    /// The executor that each instance had when its container was last inspected. Another one may mean
    /// that the container has been started again.
    pub(super) boot_ids: Mutex<HashMap<InstanceId, String>>,
    /// The instances whose last boot ended as if the engine had gone down. A second such end is their own.
    pub(super) cut_short: Mutex<HashSet<InstanceId>>,
    /// How many starts of each instance have broken off in a row, although the engine stayed up.
    pub(super) broken_starts: Mutex<HashMap<InstanceId, u32>>,
    /// The instances that have a task, and whether each has changed since that task last read it.
    tasks: Mutex<HashMap<InstanceId, bool>>,
    is_over: CancellationToken,
}

impl Driver {
    /// Dropping it ends its tasks, wherever they are.
    pub(super) async fn run(launcher: &Arc<Launcher>) -> Infallible {
        let driver = Arc::new(Self {
            launcher: launcher.clone(),
            starts: Semaphore::new(MAX_STARTS),
            looks: Semaphore::new(MAX_LOOKS),
            boot_ids: Mutex::default(),
            cut_short: Mutex::default(),
            broken_starts: Mutex::default(),
            tasks: Mutex::default(),
            is_over: CancellationToken::new(),
        });
        let _end_tasks = driver.is_over.drop_guard_ref();
        let (mut changes, missed) = (launcher.registry.launch_changes(), Notify::new());
        let follow = async {
            loop {
                match changes.next().await {
                    Some(id) => driver.attend(id),
                    None => missed.notify_one(),
                }
            }
        };
        let reconcile = async {
            loop {
                if let Err(error) = driver.reconcile().await {
                    tracing::warn!(error = format!("{error:#}"), "cannot check the containers");
                }
                let _ = timeout(launcher.settings.launcher_interval, missed.notified()).await;
            }
        };
        tokio::select! {
            never = follow => never,
            never = reconcile => never,
        }
    }

    /// Has the instance's row read again and acted on, after whatever is being done for it now.
    pub(super) fn attend(self: &Arc<Self>, id: InstanceId) {
        if self.tasks.lock().insert(id, true).is_some() {
            return;
        }
        let driver = self.clone();
        let work = async move {
            while driver.has_changed(id) {
                // The next round of reconciling comes back to it.
                if let Err(error) = driver.step(id).await {
                    tracing::warn!(instance = %id, error = format!("{error:#}"), "cannot attend to a container yet");
                }
            }
        };
        tokio::spawn(self.is_over.clone().run_until_cancelled_owned(work));
    }

    /// After `false` the instance has no task.
    fn has_changed(&self, id: InstanceId) -> bool {
        let mut tasks = self.tasks.lock();
        match tasks.entry(id) {
            Entry::Occupied(mut task) if *task.get() => task.insert(false),
            Entry::Occupied(task) => task.remove(),
            Entry::Vacant(_) => false,
        }
    }

    pub(super) fn engine(&self) -> &dyn Engine {
        &*self.launcher.engine
    }

    pub(super) fn registry(&self) -> &Registry {
        &self.launcher.registry
    }
}
