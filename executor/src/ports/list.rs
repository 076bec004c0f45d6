//! Listing the ports that listen.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use towline_shared::ApiError;
use towline_shared::api::ports::{ListeningPort, Ports};

use super::connect::REACHED;
use super::owners;
use super::sockets::{self, Listener};
use crate::users::User;

/// It blocks. A port on which this process listens, at any address, is left out.
pub(crate) fn list() -> Result<Ports, ApiError> {
    let listeners = one_for_each_port()?;
    let mut inodes: HashSet<_> = listeners.iter().map(|it| it.inode).collect();
    // In a container, even root sees only its own processes' files.
    let user = User::default();
    let mut owners = user.run(|| owners::find(inodes.clone()));
    if user.is_switched() {
        inodes.retain(|inode| !owners.contains_key(inode));
        owners.extend(User::own().run(|| owners::find(inodes)));
    }
    let ports = listeners.into_iter().map(|listener| {
        let owner = owners.remove(&listener.inode);
        ListeningPort {
            port: listener.port,
            address: listener.address.to_string(),
            reachable: REACHED.contains(&listener.address),
            from_executor: owner.as_ref().is_some_and(|owner| owner.from_executor),
            process: owner.map(|owner| owner.process),
        }
    });
    Ok(Ports {
        ports: ports.collect(),
    })
}

fn one_for_each_port() -> Result<Vec<Listener>, ApiError> {
    let own = owners::own_sockets()?;
    let (mut by_port, mut own_ports) = (BTreeMap::new(), HashSet::new());
    sockets::each_listener(Path::new("/proc/self/net"), |listener| {
        if own.contains(&listener.inode) {
            own_ports.insert(listener.port);
        }
        let known = by_port.get(&listener.port);
        if known.is_none_or(|known| rank(&listener) < rank(known)) {
            by_port.insert(listener.port, listener);
        }
    })?;
    // Again, for a listener that this process has opened meanwhile.
    let own = owners::own_sockets()?;
    by_port.retain(|port, listener| !own_ports.contains(port) && !own.contains(&listener.inode));
    Ok(by_port.into_values().collect())
}

/// Lowest for the listener that a connection to loopback would reach.
fn rank(listener: &Listener) -> usize {
    let place = REACHED.iter().position(|&it| it == listener.address);
    place.unwrap_or(REACHED.len())
}
