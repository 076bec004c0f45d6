//! A WebSocket client.

use futures_util::{SinkExt, StreamExt};
use reqwest::Request;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{WebSocketStream, client_async};

use crate::{Reply, in_time};

/// Dropping it closes the connection without a word, as a page reload may.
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
