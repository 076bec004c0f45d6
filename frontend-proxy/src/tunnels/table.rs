//! Which tunnel serves which instance.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use towline_shared::InstanceId;
use towline_shared::tunnel::Goodbye;

use super::Tunnel;
use super::buffers::InstanceBuffers;
use crate::metrics::Census;
use crate::registry::MAX_BOOTS;

#[derive(Default)]
pub(crate) struct Tunnels {
    table: Mutex<Table>,
    pub(crate) buffers: InstanceBuffers,
}

#[derive(Default)]
struct Table {
    live: HashMap<InstanceId, Arc<Tunnel>>,
    /// Each instance's boot IDs, newest first. They outlast its tunnels: an executor that was cut
    /// off gets no goodbye, and must not win the instance back from one that joined after it.
    boots: HashMap<InstanceId, Vec<String>>,
    /// Dropping a sender wakes those who wait for that instance.
    awaited: HashMap<InstanceId, watch::Sender<()>>,
    /// The instances that a handshake is under way for.
    joining: HashMap<InstanceId, Joining>,
    is_sealed: bool,
}

#[derive(Default)]
struct Joining {
    handshakes: usize,
    /// Counts the instance's dismissals.
    era: u64,
    /// Whether its gateway has changed, perhaps since a handshake read its record.
    has_new_gateway: bool,
}

/// Taken before an executor's secret is checked. It lapses if the instance is dismissed, since the
/// secret may then no longer be good.
pub(crate) struct Trust {
    tunnels: Arc<Tunnels>,
    id: InstanceId,
    era: u64,
}

/// A tunnel's place in the table. Dropping it closes the tunnel and unlists it, but no successor.
pub(crate) struct Registration<'a> {
    tunnels: &'a Tunnels,
    tunnel: &'a Arc<Tunnel>,
}

/// An instance has no tunnel.
pub(crate) struct Absence<'a> {
    tunnels: &'a Tunnels,
    id: InstanceId,
    news: watch::Receiver<()>,
}

impl Tunnels {
    pub(crate) fn get(&self, id: InstanceId) -> Option<Arc<Tunnel>> {
        self.table.lock().open_tunnel(id)
    }

    /// Also true of a tunnel that has ended, until its `last_seen` has been noted.
    pub(crate) fn lists(&self, id: InstanceId) -> bool {
        self.table.lock().live.contains_key(&id)
    }

    /// The instance's tunnel, or the means to wait for one.
    pub(crate) fn find(&self, id: InstanceId) -> Result<Arc<Tunnel>, Absence<'_>> {
        let mut table = self.table.lock();
        table.open_tunnel(id).ok_or_else(|| {
            let news = table.awaited.entry(id).or_default().subscribe();
            Absence {
                tunnels: self,
                id,
                news,
            }
        })
    }

    /// Ends the instance's tunnel, after a change in the registry that keeps it from coming back.
    pub(crate) async fn dismiss(&self, id: InstanceId, goodbye: Option<Goodbye>) {
        let tunnel = {
            let mut table = self.table.lock();
            table.distrust(id);
            table.awaited.remove(&id);
            table.live.remove(&id)
        };
        if let Some(tunnel) = tunnel {
            tunnel.close(goodbye);
            tunnel.ended().await;
        }
    }

    /// Forgets the instance's executors, and has those who are joining checked again.
    pub(crate) fn distrust(&self, id: InstanceId) {
        self.table.lock().distrust(id);
    }

    pub(crate) fn census(&self) -> Census {
        let live = &self.table.lock().live;
        Census {
            tunnels: live.len(),
            streams: live.values().map(|tunnel| tunnel.streams_in_use()).sum(),
        }
    }

    /// Has the instance's tunnel set up its gateway again, or the tunnel that is about to start.
    pub(crate) fn note_new_gateway(&self, id: InstanceId) {
        let mut table = self.table.lock();
        if let Some(joining) = table.joining.get_mut(&id) {
            joining.has_new_gateway = true;
        }
        table
            .live
            .get(&id)
            .inspect(|tunnel| tunnel.setup().change());
    }

    /// Makes those who wait for the instance's tunnel look at the registry again.
    pub(crate) fn wake(&self, id: InstanceId) {
        self.table.lock().awaited.remove(&id);
    }

    pub(crate) fn all(&self) -> Vec<Arc<Tunnel>> {
        self.table.lock().live.values().cloned().collect()
    }

    /// Lists no more tunnels, for a frontend that is about to let go of those that it has.
    pub(crate) fn seal(&self) {
        self.table.lock().is_sealed = true;
    }

    pub(crate) fn is_sealed(&self) -> bool {
        self.table.lock().is_sealed
    }

    pub(crate) fn trust(self: &Arc<Self>, id: InstanceId) -> Trust {
        let mut table = self.table.lock();
        let joining = table.joining.entry(id).or_default();
        joining.handshakes += 1;
        Trust {
            tunnels: self.clone(),
            id,
            era: joining.era,
        }
    }

    pub(crate) fn has_replaced(&self, id: InstanceId, boot_id: &str) -> bool {
        self.table.lock().has_replaced(id, boot_id)
    }

    /// Makes `tunnel` the instance's, and ends the one before it. Refuses once sealed, if `trust`
    /// has lapsed, or if a newer executor or tunnel has joined since the handshake.
    pub(crate) fn register<'a>(
        &'a self,
        tunnel: &'a Arc<Tunnel>,
        trust: &Trust,
    ) -> Option<Registration<'a>> {
        let mut table = self.table.lock();
        let (id, boot_id) = (tunnel.instance(), tunnel.boot_id());
        let is_late = table
            .open_tunnel(id)
            .is_some_and(|open| open.epoch() > tunnel.epoch());
        if table.is_sealed || !table.upholds(trust) || is_late || table.has_replaced(id, boot_id) {
            return None;
        }
        if let Some(previous) = table.live.insert(id, tunnel.clone()) {
            previous.close((previous.boot_id() != boot_id).then_some(Goodbye::Replaced));
        }
        let boots = table.boots.entry(id).or_default();
        if !boots.iter().any(|known| known == boot_id) {
            boots.truncate(MAX_BOOTS - 1);
            boots.insert(0, boot_id.to_owned());
        }
        table.awaited.remove(&id);
        Some(Registration {
            tunnels: self,
            tunnel,
        })
    }
}

impl Table {
    fn distrust(&mut self, id: InstanceId) {
        self.boots.remove(&id);
        if let Some(joining) = self.joining.get_mut(&id) {
            joining.era += 1;
        }
    }

    fn upholds(&self, trust: &Trust) -> bool {
        let joining = self.joining.get(&trust.id);
        joining.is_some_and(|joining| joining.era == trust.era)
    }

    fn open_tunnel(&self, id: InstanceId) -> Option<Arc<Tunnel>> {
        self.live
            .get(&id)
            .filter(|tunnel| !tunnel.is_closed())
            .cloned()
    }

    /// Whether the instance is held by an executor that first joined after this one did.
    fn has_replaced(&self, id: InstanceId, boot_id: &str) -> bool {
        let (Some(holder), Some(boots)) = (self.live.get(&id), self.boots.get(&id)) else {
            return false;
        };
        let from_holder = boots.iter().skip_while(|boot| *boot != holder.boot_id());
        from_holder.skip(1).any(|older| older == boot_id)
    }
}

impl Trust {
    pub(crate) fn has_heard_of_gateway(&self) -> bool {
        let table = self.tunnels.table.lock();
        table
            .joining
            .get(&self.id)
            .is_some_and(|it| it.has_new_gateway)
    }
}

impl Drop for Trust {
    fn drop(&mut self) {
        let mut table = self.tunnels.table.lock();
        if let Entry::Occupied(mut joining) = table.joining.entry(self.id) {
            joining.get_mut().handshakes -= 1;
            if joining.get().handshakes == 0 {
                joining.remove();
            }
        }
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.tunnel.close(None);
        let (id, mut table) = (self.tunnel.instance(), self.tunnels.table.lock());
        if table
            .live
            .get(&id)
            .is_some_and(|listed| Arc::ptr_eq(listed, self.tunnel))
        {
            table.live.remove(&id);
        }
    }
}

impl Absence<'_> {
    /// Returns once the instance has a tunnel, or has been deleted or rotated, or has failed.
    pub(crate) async fn ended(mut self) {
        let _ = self.news.changed().await;
    }
}

impl Drop for Absence<'_> {
    fn drop(&mut self) {
        let mut table = self.tunnels.table.lock();
        // Leave the channel under the lock, so that the last to go sees that no one is left.
        self.news = watch::channel(()).1;
        if table
            .awaited
            .get(&self.id)
            .is_some_and(watch::Sender::is_closed)
        {
            table.awaited.remove(&self.id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_dismissal_ends_only_its_own_instances_earlier_trust_and_leaves_nothing() {
        let tunnels = Arc::new(Tunnels::default());
        let holds = |trust: &Trust| tunnels.table.lock().upholds(trust);
        let [one, other, absent] = [(); 3].map(|()| InstanceId::random());
        let (early, bystander) = (tunnels.trust(one), tunnels.trust(other));
        tunnels.dismiss(one, None).await;
        tunnels.dismiss(absent, None).await;
        let late = tunnels.trust(one);
        assert_eq!([&early, &late, &bystander].map(holds), [false, true, true]);

        drop(late);
        assert!(!holds(&early));
        tunnels.distrust(other);
        assert!(!holds(&bystander));
        drop((early, bystander));
        assert!(tunnels.table.lock().joining.is_empty());
    }
}
