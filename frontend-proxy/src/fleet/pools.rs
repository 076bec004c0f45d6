//! Keeping each template's warm sandboxes started. The driver of each engine keeps a pool there.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use towline_shared::ApiError;
use towline_shared::api::templates;

use super::Fleet;
use crate::auth::Caller;
use crate::launcher::{Launcher, Template};
use crate::registry::{Description, End, NewLaunch, Phase, Unclaimed};

const TICK: Duration = Duration::from_millis(500);
/// After a warm sandbox has failed, how long its template waits for the next.
const PAUSE: Duration = Duration::from_secs(30);
/// Of one template, so that callers' own launches do not queue behind a large pool.
const MAX_STARTING: usize = 2;

impl Fleet {
    pub(crate) async fn templates(
        &self,
        caller: &Caller,
    ) -> Result<Vec<templates::Template>, ApiError> {
        let Some(launcher) = &self.launcher else {
            return Ok(Vec::new());
        };
        let unclaimed = self.registry.unclaimed(launcher.engine_name()).await?;
        let listed = |template: &Template| {
            let is_ready = |it: &&Unclaimed| it.pool == template.pool && it.phase == Phase::Ready;
            template.listed(unclaimed.iter().filter(is_ready).count() as u32)
        };
        let all = launcher.templates.all().into_iter();
        let open = all.filter(|template| template.is_open_to(caller));
        Ok(open.map(|template| listed(&template)).collect())
    }

    /// A failure of the registry is logged there, and the next round tries again.
    pub(super) async fn keep_pools(&self, launcher: &Launcher) -> Infallible {
        let mut failures = HashMap::new();
        loop {
            if launcher.is_driver() {
                failures.retain(|_, when: &mut Instant| when.elapsed() < PAUSE);
                let _ = self.fill_pools(launcher, &mut failures).await;
            }
            sleep(TICK).await;
        }
    }

    /// `failures` has the pools that are not to be filled for now.
    async fn fill_pools(
        &self,
        launcher: &Launcher,
        failures: &mut HashMap<String, Instant>,
    ) -> Result<(), ApiError> {
        let mut spare = self.registry.unclaimed(launcher.engine_name()).await?;
        spare.retain(|it| it.engine == launcher.engine_name());
        for template in launcher.templates.all() {
            let pool = &template.pool;
            let has_failed = |it: &&Unclaimed| it.pool == *pool && it.phase == Phase::Failed;
            if let Some(failed) = spare.iter().find(has_failed) {
                // No tenant has touched it, and no record of it will be left to read.
                let (template, cause) = (&template.name, &failed.failure);
                tracing::error!(template, cause, "a warm sandbox failed");
                failures.insert(pool.clone(), Instant::now());
            }
            let is_good = |it: &mut Unclaimed| it.pool == *pool && it.phase != Phase::Failed;
            let kept = spare.extract_if(.., is_good).take(template.warm as usize);
            let kept: Vec<_> = kept.collect();
            if failures.contains_key(pool) {
                continue;
            }
            let starting = kept.iter().filter(|it| it.phase != Phase::Ready).count();
            let missing = template.warm as usize - kept.len();
            let row = NewLaunch {
                pool: Some(pool.clone()),
                ..launcher.row(&template.spec)
            };
            for _ in 0..missing.min(MAX_STARTING.saturating_sub(starting)) {
                self.insert_launch("", &Description::default(), &row)
                    .await?;
            }
        }
        for Unclaimed { id, .. } in spare {
            if self.registry.withdraw_warm(id).await? {
                self.remove(id, End::Asked).await?;
                self.registry.hear_of_launch(id);
            }
        }
        Ok(())
    }
}
