//! Three frontends on one database, behind HAProxy as `examples/haproxy.cfg` sets it up.

use futures_util::future::join_all;

use crate::balancer::Balancer;
use crate::{Api, Database, Frontend, Instance, Process, until};

pub struct Cluster {
    pub nodes: Vec<Frontend>,
    /// Enters at the balancer, as executors do.
    pub api: Api,
    pub balancer: Process,
    database: Database,
    _front: Balancer,
}

impl Cluster {
    pub async fn start(database: Database, flags: &[&str]) -> Self {
        let front = Balancer::prepare();
        let advertise = format!("--advertise={}", front.tunnel);
        let flags = [flags, &[&*advertise]].concat();
        let nodes = join_all([(); 3].map(|()| Frontend::node(&database, &flags))).await;
        Self {
            balancer: front.spread(&nodes).await,
            api: Api::at(&format!("http://{}", front.api)).with_token(nodes[0].api().token()),
            nodes,
            database,
            _front: front,
        }
    }

    /// The place in `nodes` of the one that holds the instance's tunnel, once one does.
    pub async fn holder(&self, instance: &Instance) -> usize {
        let sql = format!(
            "SELECT address FROM nodes JOIN tunnels ON node = id WHERE instance_id = '{}'",
            instance.id
        );
        let mut holder = None;
        until("a node holds the tunnel", async || {
            let found = self.database.texts(&sql).await;
            holder = self
                .nodes
                .iter()
                .position(|node| found.contains(&node.tunnel));
            holder.is_some()
        })
        .await;
        holder.unwrap()
    }
}
