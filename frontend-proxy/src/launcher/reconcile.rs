//! Making the engine's containers and the registry agree, whatever happened while no one looked.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::{ATTENDANCE, Launcher};
use crate::registry::{LaunchRecord, Phase};

/// After this long without a word from its frontend, a launch will not be finished.
const ABANDONED: Duration = ATTENDANCE.saturating_mul(6);

impl Launcher {
    /// `untroubled` is the time since this last failed. While the registry was down, no frontend
    /// could attend to its launches.
    pub(super) async fn reconcile(self: &Arc<Self>, untroubled: Duration) -> anyhow::Result<()> {
        // In this order: a row is written before its container is made, so a container that is
        // listed here and has no row afterwards has lost it.
        let containers = self.engine.list().await?;
        let launches = self.registry.launches().await?;

        let wanted: HashSet<_> = launches.iter().map(|launch| launch.id).collect();
        let running = containers.iter().filter(|listed| listed.is_running);
        let running: HashSet<_> = running.map(|listed| listed.instance).collect();
        for mut launch in launches {
            launch.unattended = launch.unattended.min(untroubled);
            let (id, is_running) = (launch.id, running.contains(&launch.id));
            if let Err(error) = self.review(launch, is_running).await {
                tracing::warn!(instance = %id, error = format!("{error:#}"), "cannot check a container");
            }
        }
        for listed in containers
            .iter()
            .filter(|listed| !wanted.contains(&listed.instance))
        {
            self.discard(listed.instance, &listed.container).await;
        }
        Ok(())
    }

    async fn review(
        self: &Arc<Self>,
        launch: LaunchRecord,
        is_running: bool,
    ) -> anyhow::Result<()> {
        let LaunchRecord {
            id,
            engine,
            phase,
            boot,
            unattended,
        } = launch;
        match phase {
            Phase::Creating if unattended > ABANDONED => {
                self.fail(
                    id,
                    &phase,
                    "the frontend stopped while it was creating the container",
                )
                .await?;
            }
            Phase::Booting if is_running => self.boot(id, serde_json::from_str(&boot)?),
            // The list is older than the row, so the engine is asked again.
            Phase::Booting | Phase::Ready if !is_running && engine == self.engine.name => {
                if let Some(cause) = self.engine.death(id).await? {
                    self.fail(id, &phase, &cause).await?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}
