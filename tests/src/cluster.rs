//! Three frontends on one database, behind HAProxy as `examples/haproxy.cfg` sets it up.

use futures_util::future::join_all;

use crate::middlebox::{listening, unused_address};
use crate::{Api, Database, Folder, Frontend, Instance, Process, Program, until};

const CONFIGURATION: &str = include_str!("../../examples/haproxy.cfg");

pub struct Cluster {
    pub nodes: Vec<Frontend>,
    /// Enters at the balancer, as executors do.
    pub api: Api,
    pub balancer: Process,
    database: Database,
    _folder: Folder,
}

impl Cluster {
    pub async fn start(database: Database, flags: &[&str]) -> Self {
        let [api, tunnels, ssh] = [(); 3].map(|()| unused_address());
        let advertise = format!("--advertise={tunnels}");
        let flags = [flags, &[&*advertise]].concat();
        let nodes = join_all([(); 3].map(|()| Frontend::node(&database, &flags))).await;
        let mut configuration = CONFIGURATION.to_owned();
        let mut place = |host: u8, addresses: [&str; 3]| {
            for (port, address) in [8888, 8443, 2222].into_iter().zip(addresses) {
                configuration = configuration
                    .replace(&format!(" 10.0.0.{host}:{port}"), &format!(" {address}"));
            }
        };
        place(
            10,
            [&api.to_string(), &tunnels.to_string(), &ssh.to_string()],
        );
        for (node, host) in nodes.iter().zip(1..) {
            place(host, [node.address(), &node.tunnel, &node.ssh]);
        }
        assert!(
            !configuration.contains(" 10."),
            "every address is on loopback"
        );
        let folder = Folder::empty();
        let file = folder.write("haproxy.cfg", configuration);
        let haproxy = Program::system("haproxy").args(&["-db", "-n", "500", "-f", &file]);
        Self {
            balancer: listening(haproxy, api).await,
            api: Api::at(&format!("http://{api}")).with_token(nodes[0].api().token()),
            nodes,
            database,
            _folder: folder,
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
