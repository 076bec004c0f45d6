//! Reaching what listens in the sandbox.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use towline_shared::{ApiError, Reason};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The addresses at which a listener gets what [`connect`] sends to loopback. Where a port has
/// several, the first gets it.
pub(super) const REACHED: [IpAddr; 4] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V4(Ipv4Addr::UNSPECIFIED),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::UNSPECIFIED),
];

/// The gateway's ports, which are for the sandbox's own programs.
static KEPT_FROM_CALLERS: Mutex<Vec<u16>> = Mutex::new(Vec::new());

pub(crate) fn keep_callers_from(port: u16) {
    KEPT_FROM_CALLERS.lock().push(port);
}

/// One of the gateway's ports looks like one on which nothing listens, by whatever address.
async fn dial(address: SocketAddr) -> io::Result<TcpStream> {
    let ip = address.ip().to_canonical();
    let is_own = ip.is_loopback() || ip.is_unspecified();
    if is_own && KEPT_FROM_CALLERS.lock().contains(&address.port()) {
        return Err(rustix::io::Errno::CONNREFUSED.into());
    }
    TcpStream::connect(address).await
}

/// Without a `host`, or with `localhost`, it tries loopback in IPv4 and then in IPv6.
pub(crate) async fn connect(host: Option<&str>, port: u16) -> Result<TcpStream, ApiError> {
    let host = host.filter(|host| !host.eq_ignore_ascii_case("localhost"));
    let connect = async {
        let Some(host) = host else {
            let v4 = dial(SocketAddr::from((Ipv4Addr::LOCALHOST, port))).await;
            return match v4 {
                Err(refusal) => dial(SocketAddr::from((Ipv6Addr::LOCALHOST, port)))
                    .await
                    .or(Err(refusal)),
                connected => connected,
            };
        };
        let mut outcome = Err(io::Error::new(ErrorKind::NotFound, "it has no address"));
        for address in lookup_host((host, port)).await? {
            outcome = dial(address).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    };
    let connected = timeout(CONNECT_TIMEOUT, connect)
        .await
        .map_err(Into::into)
        .flatten();
    connected
        .and_then(|tcp| tcp.set_nodelay(true).map(|()| tcp))
        .map_err(|cause| {
            let message = format!(
                "cannot connect to port {port} of {} from the sandbox: {cause}",
                host.unwrap_or("localhost")
            );
            ApiError::new(Reason::PortClosed, message)
        })
}
