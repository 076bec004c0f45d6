//! A node's standing work: keeping its lease, the others' news, and checking that it has missed none.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;
use towline_shared::tunnel::Goodbye;
use towline_shared::{ApiError, InstanceId};

use super::Cluster;
use crate::auth::Tokens;
use crate::registry::News;
use crate::ssh_keys::SshKeys;

const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

/// So that a tenant who revokes in a loop cannot keep every node reading.
const REREAD_PAUSE: Duration = Duration::from_millis(100);

impl Cluster {
    pub(crate) async fn upkeep(&self, tokens: &Tokens, keys: &SshKeys) -> Infallible {
        let [steady, stranded, revoked] = [(); 3].map(|()| Notify::new());
        // These can be slow, so they hold up neither the lease nor the news.
        let bury = async {
            loop {
                steady.notified().await;
                let _ = self.registry.forget_nodes(None).await;
            }
        };
        let step_aside = async {
            loop {
                stranded.notified().await;
                self.tunnels
                    .drain(self.limits.shutdown_grace, self.limits.tunnel_wait)
                    .await;
            }
        };
        let reread = async {
            loop {
                revoked.notified().await;
                // A failure is logged, and the periodic reading makes up for it.
                let _ = tokens.refresh().await;
                sleep(REREAD_PAUSE).await;
            }
        };
        tokio::select! {
            never = self.keep_lease(&steady, &stranded) => never,

            never = self.follow_news(&revoked, keys) => never,
            never = self.keep_in_step() => never,
            never = bury => never,
            never = step_aside => never,
            never = reread => never,
        }
    }

    async fn follow_news(&self, revoked: &Notify, keys: &SshKeys) -> Infallible {
        loop {
            if let Some(mut listener) = self.registry.listen().await {
                // Whatever was said meanwhile is lost.
                self.remote_tunnels
                    .lock()
                    .values()
                    .for_each(|remote| remote.doubt());
                revoked.notify_one();
                keys.recheck();
                self.registry.hear_of_gateway(None);
                while let Some(news) = listener.next().await {
                    match news {
                        News::Access => revoked.notify_one(),
                        News::Launch { instance } => self.registry.hear_of_launch(instance),
                        News::Gateway { instance } => self.registry.hear_of_gateway(Some(instance)),
                        News::KeyDeleted { key } => keys.note_deleted(key),
                        News::Moved {
                            instance,
                            epoch,
                            boot_id,
                        } => self.supersede(instance, epoch, |ours| {
                            (ours != boot_id).then_some(Goodbye::Replaced)
                        }),
                        News::Rotated { instance, epoch } => {
                            self.expel(instance, epoch, Some(Goodbye::Rotated))
                        }
                        News::Deleted { instance } => {
                            self.expel(instance, i64::MAX, Some(Goodbye::Deleted))
                        }
                        News::Lapsed { instance } => self.expel(instance, i64::MAX, None),
                    }
                }
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }

    /// For a secret that is no longer good, which a handshake under way may have shown.
    fn expel(&self, id: InstanceId, epoch: i64, goodbye: Option<Goodbye>) {
        self.tunnels.distrust(id);
        self.supersede(id, epoch, |_| goodbye);
    }

    /// Ends all that this node has of the instance from before `epoch`. `goodbye` is given the boot
    /// ID of the executor whose tunnel that ends.
    fn supersede(&self, id: InstanceId, epoch: i64, goodbye: impl FnOnce(&str) -> Option<Goodbye>) {
        self.forget(id, epoch);
        if let Some(tunnel) = self.tunnels.get(id).filter(|tunnel| tunnel.epoch() < epoch) {
            tunnel.close(goodbye(tunnel.boot_id()));
        }
        self.tunnels.wake(id);
    }

    /// This only reads, unless it finds something amiss.
    async fn keep_in_step(&self) -> Infallible {
        let mut suspects = HashSet::new();
        loop {
            sleep(self.limits.node_lease / 2).await;
            let _ = self.compare_with_registry(&mut suspects).await;
        }
    }

    async fn compare_with_registry(
        &self,
        suspects: &mut HashSet<(InstanceId, i64)>,
    ) -> Result<(), ApiError> {
        // Taken first, so that each was claimed before the rows are read.
        let ours = self.tunnels.all();
        let mut rows = self.registry.held_by(&self.id).await?;
        // If this node was forgotten for a while, what no other has claimed since is still its own.
        let unlisted = ours
            .iter()
            .filter(|tunnel| !rows.contains_key(&tunnel.instance()));
        let unlisted: Vec<_> = unlisted
            .map(|tunnel| (tunnel.instance(), tunnel.epoch()))
            .collect();
        for batch in unlisted.chunks(1000) {
            rows.extend(self.registry.reclaim_tunnels(&self.id, batch).await?);
        }
        for tunnel in ours {
            match rows.get(&tunnel.instance()) {
                Some(&epoch) if epoch == tunnel.epoch() => drop(rows.remove(&tunnel.instance())),
                // Its executor dials again, and is told why if it may not stay.
                _ => tunnel.close(None),
            }
        }
        // A row without a tunnel may be one that is just being set up, so it gets a second look.
        let unmatched: HashSet<_> = rows.into_iter().collect();
        for &(id, epoch) in unmatched.intersection(suspects) {
            self.registry.release_tunnel(id, epoch).await?;
        }
        *suspects = unmatched;
        Ok(())
    }
}
