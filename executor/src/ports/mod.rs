//! Reaching what listens in the sandbox.

mod http;
mod tcp;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use axum::Router;
use axum::routing::{any, get};
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio::net::TcpStream;
use tokio::time::timeout;
use towline_shared::{ApiError, Reason};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const COPY_SIZE: usize = 64 * 1024;

pub(crate) fn routes(ping_interval: Duration) -> Router {
    Router::new()
        .route("/ports/{*rest}", any(http::proxy))
        .route("/tcp/{port}", get(tcp::in_websocket))
        .route("/raw/tcp", get(tcp::raw))
        .with_state(ping_interval)
}

/// Without a `host`, or with `localhost`, it tries loopback in IPv4 and then in IPv6.
async fn connect(host: Option<&str>, port: u16) -> Result<TcpStream, ApiError> {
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

/// Copies both ways until both have ended. `false` means that one side broke off.
async fn join(
    a: &mut (impl AsyncRead + AsyncWrite + Unpin),
    b: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> bool {
    copy_bidirectional_with_sizes(a, b, COPY_SIZE, COPY_SIZE)
        .await
        .is_ok()
}
