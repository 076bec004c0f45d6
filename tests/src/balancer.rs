//! HAProxy in front of a cluster's API, tunnel and SSH ports.

use std::net::SocketAddr;

use tokio::net::TcpSocket;

use crate::middlebox::listening;
use crate::{Folder, Frontend, Process, Program};

const EXAMPLE: &str = include_str!("../../examples/haproxy.cfg");

/// Its addresses, which the nodes must know before it can start.
pub(crate) struct Balancer {
    pub(crate) api: SocketAddr,
    pub(crate) tunnel: SocketAddr,
    pub(crate) ssh: SocketAddr,
    folder: Folder,
    /// Bound and not listening, these reserve the ports. HAProxy binds them too, by `SO_REUSEPORT`.
    _ports: [TcpSocket; 3],
}

impl Balancer {
    pub(crate) fn prepare() -> Self {
        let ports = [(); 3].map(|()| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
            socket.set_reuseport(true).unwrap();
            socket
        });
        let [api, tunnel, ssh] = ports.each_ref().map(|port| port.local_addr().unwrap());
        Self {
            api,
            tunnel,
            ssh,
            folder: Folder::empty(),
            _ports: ports,
        }
    }

    /// Spreads every port over `nodes`, as `examples/haproxy.cfg` does.
    pub(crate) async fn spread(&self, nodes: &[Frontend]) -> Process {
        let mut configuration = EXAMPLE.to_owned();
        let mut place = |host: u8, addresses: [&str; 3]| {
            for (port, address) in [8888, 8443, 2222].into_iter().zip(addresses) {
                configuration = configuration
                    .replace(&format!(" 10.0.0.{host}:{port}"), &format!(" {address}"));
            }
        };
        let own = [self.api, self.tunnel, self.ssh].map(|address| address.to_string());
        place(10, own.each_ref().map(String::as_str));
        for (node, host) in nodes.iter().zip(1..) {
            place(host, [node.address(), &node.tunnel, &node.ssh]);
        }
        assert!(
            !configuration.contains(" 10."),
            "every address is on loopback"
        );
        self.folder.write("haproxy.cfg", configuration);
        self.serve().await
    }

    /// Sends each port to a node of its own, so that no request enters where the tunnels end.
    pub(crate) async fn split(&self, api: &Frontend, tunnel: &Frontend, ssh: &Frontend) -> Process {
        let mut configuration =
            "defaults\n mode tcp\n retries 0\n timeout connect 10s\n".to_owned();
        for (name, own, node) in [
            ("tunnels", self.tunnel, &*tunnel.tunnel),
            ("ssh", self.ssh, &*ssh.ssh.replace("0.0.0.0", "127.0.0.1")),
            ("api", self.api, api.address()),
        ] {
            configuration += &format!(
                "listen {name}\n bind {own}\n timeout client 1d\n timeout server 1d\n server one {node}\n"
            );
        }
        self.folder.write("haproxy.cfg", configuration);
        self.serve().await
    }

    /// Starts it as it was last set up.
    pub(crate) async fn serve(&self) -> Process {
        let file = self.folder.path("haproxy.cfg");
        let haproxy = Program::system("haproxy").args(&["-db", "-n", "4000", "-f", &file]);
        listening(haproxy, self.api).await
    }
}
