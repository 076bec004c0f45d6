//! Raw TCP to a port, in a WebSocket.

use reqwest::Method;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use towline_tests::{MB, Socket, Stack, in_time, noise};

/// A frontend that soon gives up on a tunnel that has been cut.
pub(crate) const SHORT_TUNNEL_TIMEOUTS: &[&str] = &["--tunnel-wait=1s", "--tunnel-timeout=3s"];

/// A server in the sandbox, which the test plays.
pub(crate) struct Server {
    listener: TcpListener,
    pub(crate) port: u16,
}

impl Server {
    pub(crate) async fn start() -> Self {
        Self::on("127.0.0.1:0").await
    }

    pub(crate) async fn on(address: &str) -> Self {
        let listener = TcpListener::bind(address).await.unwrap();
        Self {
            port: listener.local_addr().unwrap().port(),
            listener,
        }
    }

    pub(crate) async fn accept(&self) -> TcpStream {
        in_time("the port is dialled", self.listener.accept())
            .await
            .unwrap()
            .0
    }
}

async fn connect(stack: &Stack, query: &str) -> (Socket, TcpStream) {
    let server = Server::start().await;
    let call = stack.call(Method::GET, &format!("/tcp/{}?{query}", server.port));
    (call.socket().await.unwrap(), server.accept().await)
}

async fn read_all(tcp: &mut TcpStream) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    in_time("the port's input ends", tcp.read_to_end(&mut bytes)).await?;
    Ok(bytes)
}

#[tokio::test]
async fn the_port_answers_after_the_callers_eof() {
    let stack = Stack::start().await;
    let (mut socket, mut tcp) = connect(&stack, "").await;
    socket.send_message(b"question".to_vec()).await;
    socket.send(json!({"type": "eof"})).await;
    assert_eq!(read_all(&mut tcp).await.unwrap(), b"question");
    tcp.write_all(b"answer").await.unwrap();
    drop(tcp);
    assert_eq!(socket.message().await.unwrap().into_data(), "answer");
    assert_eq!(socket.close_code().await, Some(1000));
}

#[tokio::test]
async fn with_half_close_the_caller_goes_on_after_the_ports_eof() {
    let stack = Stack::start().await;
    let (mut socket, mut tcp) = connect(&stack, "half_close=true").await;
    tcp.shutdown().await.unwrap();
    socket.expect("eof").await;
    socket.send_message(b"more".to_vec()).await;
    socket.send(json!({"type": "eof"})).await;
    assert_eq!(read_all(&mut tcp).await.unwrap(), b"more");
    assert_eq!(socket.close_code().await, Some(1000));
}

#[tokio::test]
async fn one_side_breaking_off_is_a_failure_at_the_other() {
    let stack = Stack::start().await;
    let (mut socket, tcp) = connect(&stack, "").await;
    tcp.set_zero_linger().unwrap();
    drop(tcp);
    assert_eq!(socket.close_code().await, Some(1011));
    let (socket, mut tcp) = connect(&stack, "").await;
    drop(socket);
    read_all(&mut tcp).await.unwrap_err();
}

#[tokio::test]
async fn cuts_that_heal_lose_and_repeat_nothing() {
    let (stack, relay) = Stack::relayed(&[], &[]).await;
    let (mut socket, mut tcp) = connect(&stack, "").await;
    tokio::spawn(async move {
        let (mut from, mut to) = tcp.split();
        tokio::io::copy(&mut from, &mut to).await
    });
    for _ in 0..2 {
        let (sent, mut echoed) = (noise(MB), Vec::new());
        socket.send_message(sent.clone()).await;
        echoed.extend(socket.message().await.unwrap().into_data());
        relay.cut();
        while echoed.len() < sent.len() {
            echoed.extend(socket.message().await.unwrap().into_data());
        }
        assert!(echoed == sent);
    }
    socket.send(json!({"type": "eof"})).await;
    assert_eq!(socket.message().await, None);
}

#[tokio::test]
async fn a_cut_that_lasts_is_a_failure_at_both_ends() {
    let (stack, relay) = Stack::relayed(SHORT_TUNNEL_TIMEOUTS, &[]).await;
    let (mut socket, mut tcp) = connect(&stack, "").await;
    relay.refuse();
    relay.cut();
    assert_eq!(socket.close_code().await, None);
    read_all(&mut tcp).await.unwrap_err();
}

#[tokio::test]
async fn a_closed_port_and_a_bad_one_name_their_cause() {
    let stack = Stack::start().await;
    // Bound in both families and never listening, so that the port stays this test's.
    let held = TcpSocket::new_v6()
        .or_else(|_| TcpSocket::new_v4())
        .unwrap();
    let bind = |address: &str| held.bind(address.parse().unwrap());
    bind("[::]:0").or_else(|_| bind("127.0.0.1:0")).unwrap();
    let port = held.local_addr().unwrap().port().to_string();
    for route in ["tcp", "ports"] {
        let refusal = async |port: &str| {
            stack
                .call(Method::GET, &format!("/{route}/{port}"))
                .socket()
                .await
                .err()
                .unwrap()
                .status
        };
        assert_eq!(refusal(&port).await, 502);
        for bad in ["0", "65536", "http"] {
            assert_eq!(refusal(bad).await, 400, "{route} {bad}");
        }
    }
    let message = stack
        .call(Method::GET, &format!("/ports/{port}/"))
        .await
        .error(502, "port_closed");
    assert!(
        message.contains(&port) && message.contains("refused"),
        "{message}"
    );
}
