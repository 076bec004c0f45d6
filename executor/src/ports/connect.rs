//! Reaching what listens in the sandbox.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::net::TcpStream;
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

/// Without a `host`, or with `localhost`, it tries loopback in IPv4 and then in IPv6.
pub(crate) async fn connect(host: Option<&str>, port: u16) -> Result<TcpStream, ApiError> {
    let host = host.filter(|host| !host.eq_ignore_ascii_case("localhost"));
    let connect = async {
        let Some(host) = host else {
            let v4 = TcpStream::connect(SocketAddr::from((Ipv4Addr::LOCALHOST, port))).await;
            return match v4 {
                Err(refusal) => TcpStream::connect(SocketAddr::from((Ipv6Addr::LOCALHOST, port)))
                    .await
                    .or(Err(refusal)),
                connected => connected,
            };
        };
        TcpStream::connect((host, port)).await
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
