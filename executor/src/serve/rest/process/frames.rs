//! A process's frames on a WebSocket, and on a raw stream.

use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::{Error, Message};
use towline_shared::limits::LINGER;
use towline_shared::process::{Frame, MAX_FRAME, Receiver, Sender};
use towline_shared::websocket::{self, Raw};
use towline_shared::{ApiError, body};

use crate::process::{Inlet, Outlet};

type SocketOutlet = SplitSink<WebSocketStream<Raw>, Message>;
type SocketInlet = SplitStream<WebSocketStream<Raw>>;

pub(super) async fn open_socket(connection: Raw) -> (SocketOutlet, SocketInlet) {
    websocket::server(connection, MAX_FRAME).await.split()
}

/// Sends the error, if there is one, and closes in good order.
pub(super) async fn close_socket(
    mut outlet: SocketOutlet,
    inlet: SocketInlet,
    outcome: Result<(), ApiError>,
) {
    let close = async {
        let code = match outcome {
            Ok(()) => CloseCode::Normal,
            Err(error) => {
                Outlet::send(&mut outlet, error.into()).await?;
                CloseCode::Policy
            }
        };
        let reason = "".into();
        websocket::close(outlet.reunite(inlet).ok()?, CloseFrame { code, reason }).await;
        Some(())
    };
    let _ = timeout(LINGER, close).await;
}

impl Outlet for SocketOutlet {
    async fn send(&mut self, frame: Frame) -> Option<()> {
        SinkExt::send(self, frame.into_message()).await.ok()
    }
}

impl Inlet for SocketInlet {
    async fn receive(&mut self) -> Result<Option<Frame>, ApiError> {
        match self.next().await {
            Some(Err(Error::Capacity(_))) => Err(body::too_large(MAX_FRAME as u64)),
            Some(Ok(Message::Close(_)) | Err(_)) | None => Ok(None),
            Some(Ok(message)) => Frame::from_message(message).map(Some),
        }
    }
}

impl Outlet for Sender<Raw> {
    async fn send(&mut self, frame: Frame) -> Option<()> {
        Sender::send(self, frame).await.ok()
    }
}

impl Inlet for Receiver<Raw> {
    async fn receive(&mut self) -> Result<Option<Frame>, ApiError> {
        Ok(self.next().await.ok())
    }
}
