//! Ports for programs that do not take port 0.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::TcpSocket;

/// Keeps a port from other tests, while a server that sets `SO_REUSEADDR` may still bind it. It never
/// listens, since a child that another test forks would keep a listener open after it was dropped.
pub(crate) fn reserve(ip: Ipv4Addr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind((ip, 0).into()).unwrap();
    socket
}

/// On a loopback address of its own, no other test can take the port.
pub(crate) fn unused_address() -> SocketAddr {
    let byte = || rand::random_range(1..255);
    let ip = Ipv4Addr::new(127, byte(), byte(), byte());
    reserve(ip).local_addr().unwrap()
}

/// For a program that must be on 127.0.0.1.
pub fn free_port() -> u16 {
    reserve(Ipv4Addr::LOCALHOST).local_addr().unwrap().port()
}
