//! Finding where the engine and the registry disagree, whatever happened while no one looked.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::driver::Driver;
use crate::registry::{LaunchSummary, Phase};

impl Driver {
    pub(super) async fn reconcile(self: &Arc<Self>) -> anyhow::Result<()> {
        // In this order: a row is written before anything is made for it, so what is listed here and
        // has no row afterwards has lost it.
        let (engine, registry) = (self.engine(), self.registry());
        let (listed, saved) = (engine.list().await?, engine.snapshots().await?);
        let snapshots = registry.wanted_snapshots().await?;
        let launches = registry.launches().await?;

        let listed = listed.iter().map(|it| (it.instance, it.is_running));
        let mut listed: HashMap<_, _> = listed.collect();
        self.boot_ids.lock().retain(|id, _| listed.contains_key(id));
        self.cut_short.lock().retain(|id| listed.contains_key(id));
        let is_launch = |id: &_| launches.iter().any(|launch| launch.id == *id);
        self.broken_starts.lock().retain(|id, _| is_launch(id));
        let mut other_names = HashSet::new();
        for launch in &launches {
            let is_running = listed.remove(&launch.id);
            if launch.engine != engine.name() {
                other_names.extend(is_running.map(|_| &launch.engine));
            } else if self.needs_attention(launch, is_running).await {
                self.attend(launch.id);
            }
        }
        listed.into_keys().for_each(|orphan| self.attend(orphan));

        let mut unwanted: HashSet<_> = saved.into_iter().collect();
        for snapshot in &snapshots {
            let is_here = unwanted.remove(&snapshot.id);
            if snapshot.engine != engine.name() {
                other_names.extend(is_here.then_some(&snapshot.engine));
            } else if let Some(instance) = snapshot.pending_of {
                self.attend(instance);
            }
        }
        for origin in launches.iter().filter_map(|launch| launch.snapshot) {
            unwanted.remove(&origin);
        }
        for snapshot in unwanted {
            if let Err(error) = engine.remove_snapshot(snapshot).await {
                tracing::warn!(%snapshot, error = format!("{error:#}"), "cannot remove a snapshot yet");
            }
        }
        for name in other_names {
            registry.rename_engine(name, engine.name()).await?;
        }
        Ok(())
    }

    /// `is_running` is `None` if the engine has nothing of it.
    async fn needs_attention(&self, launch: &LaunchSummary, is_running: Option<bool>) -> bool {
        match (launch.phase, is_running) {
            (phase, _) if phase.is_passing() => true,
            (_, Some(true)) => {
                let now = self.launcher.sandboxes.boot_id(launch.id).await;
                now.is_some_and(|now| self.boot_ids.lock().get(&launch.id) != Some(&now))
            }
            (Phase::Ready, _) => true,
            (_, None) => launch.run.has_files(),
            (_, Some(false)) => false,
        }
    }
}
