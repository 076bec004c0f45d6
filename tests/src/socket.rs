//! A WebSocket client.

use std::net::SocketAddr;

use futures_util::{SinkExt, StreamExt};
use reqwest::Request;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{WebSocketStream, client_async};

use crate::{Reply, in_time};

/// Dropping it closes the connection without a close frame, as a page reload may.
pub struct Socket(WebSocketStream<TcpStream>);

impl Socket {
    pub(crate) async fn open(request: Request) -> Result<Self, Reply> {
        let mut url = request.url().clone();
        url.set_scheme("ws").unwrap();
        let mut upgrade = url.as_str().into_client_request().unwrap();
        upgrade.headers_mut().extend(request.headers().clone());
        let connection = TcpStream::connect(url.authority()).await.unwrap();
        connection.set_nodelay(true).unwrap();
        match in_time("a WebSocket opens", client_async(upgrade, connection)).await {
            Ok((socket, _)) => Ok(Self(socket)),
            Err(Error::Http(refusal)) => {
                let (head, body) = refusal.into_parts();
                Err(Reply {
                    status: head.status.as_u16(),
                    headers: head.headers,
                    body: body.unwrap_or_default().into(),
                })
            }
            Err(error) => panic!("the upgrade failed: {error}"),
        }
    }

    pub async fn send(&mut self, json: Value) {
        self.send_message(json.to_string()).await;
    }

    /// A string goes as text, and bytes as binary.
    pub async fn send_message(&mut self, message: impl Into<Message>) {
        let sent = in_time("a message is sent", self.0.send(message.into())).await;
        sent.expect("the socket is open");
    }

    /// The next text or binary message, or `None` once the socket has ended in any way.
    pub async fn message(&mut self) -> Option<Message> {
        loop {
            let message = in_time("a message comes", self.0.next()).await?.ok()?;
            if message.is_text() || message.is_binary() {
                return Some(message);
            }
        }
    }

    /// Passes over what is left. The close frame's code, or `None` if it broke off without one.
    pub async fn close_code(&mut self) -> Option<u16> {
        loop {
            if let Message::Close(frame) = in_time("a socket ends", self.0.next()).await?.ok()? {
                return Some(frame.map_or(1005, |frame| frame.code.into()));
            }
        }
    }

    /// The bytes that the other end has written and its kernel has not delivered yet.
    pub fn peer_send_queue(&self) -> usize {
        let tcp = self.0.get_ref();
        let ends = [tcp.peer_addr(), tcp.local_addr()].map(|end| match end {
            Ok(SocketAddr::V4(end)) => {
                let host = u32::from_ne_bytes(end.ip().octets());
                format!("{host:08X}:{:04X}", end.port())
            }
            other => panic!("not an open IPv4 connection: {other:?}"),
        });
        // A row reads `N: LOCAL REMOTE STATE SEND_QUEUE:RECEIVE_QUEUE …`, in hexadecimal.
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let queue = table.split_once(&ends.join(" ")).and_then(|(_, row)| {
            let (queue, _) = row.split_whitespace().nth(1)?.split_once(':')?;
            usize::from_str_radix(queue, 16).ok()
        });
        queue.unwrap_or(0)
    }

    /// Expects a ping frame before anything else.
    pub async fn is_pinged(&mut self) {
        let message = in_time("a ping comes", self.0.next()).await;
        assert!(matches!(message, Some(Ok(Message::Ping(_)))), "{message:?}");
    }

    pub async fn next(&mut self) -> Value {
        let message = self.message().await.expect("the socket is open");
        serde_json::from_str(message.to_text().unwrap()).expect("a message is JSON")
    }

    /// Expects the next message to have the type `kind`.
    pub async fn expect(&mut self, kind: &str) -> Value {
        let message = self.next().await;
        assert_eq!(message["type"], kind, "{message}");
        message
    }

    /// Passes over messages up to one of the type `kind`. An `ERROR` on the way fails the test.
    pub async fn skip_to(&mut self, kind: &str) -> Value {
        loop {
            let message = self.next().await;
            if message["type"] == kind {
                return message;
            }
            assert_ne!(message["type"], "ERROR", "{message}");
        }
    }
}
