//! Upgraded connections: WebSockets, and the raw streams that the frontend opens for SSH.

mod byte_stream;
mod pieces;

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, StatusCode};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};

use crate::{ApiError, Reason};

pub use byte_stream::ByteStream;
pub use pieces::{InPieces, Piece};

/// A connection after its upgrade.
pub type Raw = TokioIo<Upgraded>;

/// A request for a WebSocket.
pub struct Upgrade {
    accept: String,
    connection: OnUpgrade,
}

/// The frontend's request for a plain byte stream, which half-closes.
pub struct RawUpgrade(OnUpgrade);

pub fn ask_for(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

pub fn is_asked_for(headers: &HeaderMap) -> bool {
    let protocol = headers.get(UPGRADE).map(HeaderValue::as_bytes);
    protocol.is_some_and(|protocol| protocol.eq_ignore_ascii_case(b"websocket"))
}

impl Upgrade {
    pub fn of(request: &mut Parts) -> Result<Self, ApiError> {
        let key = request
            .headers
            .get(SEC_WEBSOCKET_KEY)
            .filter(|_| is_asked_for(&request.headers));
        match (key, request.extensions.remove()) {
            (Some(key), Some(connection)) => Ok(Self {
                accept: derive_accept_key(key.as_bytes()),
                connection,
            }),
            _ => Err(ApiError::new(
                Reason::WebsocketRequired,
                "this route is a WebSocket: send an upgrade over HTTP/1.1",
            )),
        }
    }

    /// The answer to send, and the connection once that has been sent.
    pub fn accept(self) -> (Response, OnUpgrade) {
        let response = Response::builder()
            .status(StatusCode::SWITCHING_PROTOCOLS)
            .header(CONNECTION, "upgrade")
            .header(UPGRADE, "websocket")
            .header(SEC_WEBSOCKET_ACCEPT, self.accept);
        (
            response
                .body(Body::empty())
                .expect("base64 is a valid header"),
            self.connection,
        )
    }

    /// The answer to send. `talk` then gets the connection, in a task that ends when it does.
    pub fn then<F>(self, talk: impl FnOnce(Raw) -> F + Send + 'static) -> Response
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (response, connection) = self.accept();
        tokio::spawn(hand_over(connection, talk));
        response
    }
}

impl RawUpgrade {
    pub const PROTOCOL: &str = "towline-raw";

    /// As [`Upgrade::then`].
    pub fn then<F>(self, talk: impl FnOnce(Raw) -> F + Send + 'static) -> Response
    where
        F: Future<Output = ()> + Send + 'static,
    {
        tokio::spawn(hand_over(self.0, talk));
        (
            StatusCode::SWITCHING_PROTOCOLS,
            [(CONNECTION, "upgrade"), (UPGRADE, Self::PROTOCOL)],
        )
            .into_response()
    }
}

/// For a WebSocket whose frames and messages may hold up to `limit` bytes.
pub fn limited_to(limit: usize) -> WebSocketConfig {
    WebSocketConfig::default()
        .max_frame_size(Some(limit))
        .max_message_size(Some(limit))
}

/// As much of `text` as a close frame has room for.
pub fn close_reason(text: &str) -> &str {
    &text[..text.floor_char_boundary(123)]
}

/// The server's end of a WebSocket whose messages may hold up to `limit` bytes. It holds little whatever
/// the peer sends: each binary message that it gives is a [`Piece`], and it gives no text.
pub async fn server_in_pieces<T: AsyncRead + AsyncWrite + Unpin>(
    connection: T,
    limit: usize,
) -> WebSocketStream<InPieces<T>> {
    let config = limited_to(pieces::PIECE_SIZE).read_buffer_size(pieces::PIECE_SIZE);
    let connection = InPieces::new(connection, limit);
    WebSocketStream::from_raw_socket(connection, Role::Server, Some(config)).await
}

/// Sends `frame`, waits for the peer's, and ends the connection.
pub async fn close(
    mut socket: WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>,
    frame: CloseFrame,
) {
    let _ = socket.close(Some(frame)).await;
    while let Some(Ok(_)) = socket.next().await {}
    let _ = socket.get_mut().shutdown().await;
}

async fn hand_over<F: Future<Output = ()>>(connection: OnUpgrade, talk: impl FnOnce(Raw) -> F) {
    if let Ok(connection) = connection.await {
        talk(TokioIo::new(connection)).await;
    }
}

impl<S: Sync> FromRequestParts<S> for RawUpgrade {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, ApiError> {
        request
            .extensions
            .remove()
            .map(Self)
            .ok_or_else(|| ApiError::internal("a raw route was called without an upgrade"))
    }
}

impl<S: Sync> FromRequestParts<S> for Upgrade {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Self::of(request)
    }
}
