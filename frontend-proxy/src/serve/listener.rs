//! The frontend's bound ports, and the accept loop of each.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::anyhow;
use rustix::io::Errno;
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::pending_connections;
use crate::settings::Settings;
use crate::threads::Thread;

/// A whole fleet dials at once after a restart. The kernel caps this at `somaxconn`.
const BACKLOG: u32 = 65535;

/// After a failed accept, which mostly means that descriptors have run out.
const PAUSE: Duration = Duration::from_millis(100);

/// A caller whose machine or network goes away sends no close. Without probes, its upload would
/// hold a stream and a staged file for ever.
const PROBE_AFTER: Duration = Duration::from_secs(60);
const PROBE_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct Listeners {
    pub(crate) callers: Listener,
    pub(crate) executors: Listener,
    pub(crate) ssh: Listener,
    pub(crate) monitors: Option<Listener>,
    pub(crate) e2b: Option<Listener>,
}

pub(crate) struct Listener {
    tcp: TcpListener,
    address: SocketAddr,
}

impl Listeners {
    pub(crate) fn bind(settings: &Settings) -> anyhow::Result<Self> {
        let if_set = |address: Option<SocketAddr>, flag: &str| {
            address.map(|it| Listener::bind(it, flag)).transpose()
        };
        Ok(Self {
            callers: Listener::bind(settings.listen, "--listen")?,
            executors: Listener::bind(settings.tunnel_listen, "--tunnel-listen")?,
            ssh: Listener::bind(settings.ssh_listen, "--ssh-listen")?,
            monitors: if_set(settings.metrics_listen, "--metrics-listen")?,
            e2b: if_set(settings.e2b_listen, "--e2b-listen")?,
        })
    }
}

impl Listener {
    /// `flag` is the setting that the address came from.
    fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() {
                TcpSocket::new_v4()
            } else {
                TcpSocket::new_v6()
            }?;
            socket.set_reuseaddr(true)?;
            // Accepted sockets inherit these.
            socket.set_nodelay(true)?;
            socket.set_keepalive(true)?;
            sockopt::set_tcp_keepidle(&socket, PROBE_AFTER)?;
            sockopt::set_tcp_keepintvl(&socket, PROBE_EVERY)?;
            socket.bind(address)?;
            let address = socket.local_addr()?;
            std::io::Result::Ok(Self {
                tcp: socket.listen(BACKLOG)?,
                address,
            })
        };
        bind().map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => anyhow!(
                "cannot listen on {address}: the port is already in use. Stop what holds it, or choose another with {flag}"
            ),
            _ => anyhow!("cannot listen on {address}: {error}. Choose another address with {flag}"),
        })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// The best guess at how other machines reach this port.
    pub(crate) fn public_address(&self) -> String {
        if !self.address.ip().is_unspecified() {
            return self.address.to_string();
        }
        let system = rustix::system::uname();
        format!(
            "{}:{}",
            system.nodename().to_string_lossy(),
            self.address.port()
        )
    }

    /// Gives each connection a task on the thread that `place` names, until `stop`, and then closes
    /// the port. Returns the tasks left.
    pub(crate) async fn serve<F>(
        self,
        stop: &CancellationToken,
        place: fn() -> Thread,
        handle: impl Fn(TcpStream, SocketAddr) -> F,
    ) -> TaskTracker
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let connections = TaskTracker::new();
        while let Some(accepted) = stop.run_until_cancelled(self.tcp.accept()).await {
            match accepted {
                Ok((tcp, peer)) => {
                    let thread = place();
                    let tcp = match thread == Thread::current() {
                        true => Ok(tcp),
                        false => thread.adopt(tcp),
                    };
                    match tcp {
                        Ok(tcp) => {
                            let connection = pending_connections::watch(handle(tcp, peer));
                            thread.spawn(Box::pin(connections.track_future(connection)));
                        }
                        Err(error) => tracing::warn!(%error, "cannot accept a connection"),
                    }
                }
                Err(error) => recover(&error, &self.address.to_string()).await,
            }
        }
        connections.close();
        connections
    }
}

/// After a failed accept at `address`.
pub(super) async fn recover(error: &std::io::Error, address: &str) {
    if error.kind() == ErrorKind::ConnectionAborted {
        return;
    }
    let is_full = matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE)
    );
    let closed = is_full.then(pending_connections::close_oldest);
    tracing::warn!(%error, %address, closed, "cannot accept a connection");
    tokio::time::sleep(PAUSE).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_accepted_connection_probes_a_quiet_peer() {
        let listener = Listener::bind(([127, 0, 0, 1], 0).into(), "--listen").unwrap();
        let _caller = TcpStream::connect(listener.address()).await.unwrap();
        let (accepted, _) = listener.tcp.accept().await.unwrap();
        assert!(sockopt::socket_keepalive(&accepted).unwrap());
        assert_eq!(sockopt::tcp_keepidle(&accepted).unwrap(), PROBE_AFTER);
    }
}
