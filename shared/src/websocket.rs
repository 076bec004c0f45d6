//! The HTTP side of a WebSocket: checking an upgrade, and answering it.

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::response::Response;
use http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, StatusCode};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use crate::ApiError;

/// A connection after its upgrade.
pub type Raw = TokioIo<Upgraded>;

/// A request for a WebSocket.
pub struct Upgrade {
    accept: String,
    connection: OnUpgrade,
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
            _ => Err(ApiError::bad_request(
                "websocket_required",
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
        F: Future<Output = ()> + Send,
    {
        let (response, connection) = self.accept();
        tokio::spawn(async move {
            if let Ok(connection) = connection.await {
                talk(TokioIo::new(connection)).await;
            }
        });
        response
    }
}

impl<S: Sync> FromRequestParts<S> for Upgrade {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Self::of(request)
    }
}
