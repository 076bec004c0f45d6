//! Whoever is talking to a process, over a WebSocket or a raw stream.

use std::time::Duration;

use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use towline_shared::limits::LINGER;
use towline_shared::process::{self, Control, Frame, MAX_FRAME};
use towline_shared::websocket::{self, Raw};
use towline_shared::{ApiError, Reason};

use super::controls::{Controls, parse_signal};
use super::pipe::Input;

pub(super) enum Outlet {
    Socket(SplitSink<WebSocketStream<Raw>, Message>),
    Raw(process::Sender<Raw>),
}

pub(super) enum Inlet {
    Socket(SplitStream<WebSocketStream<Raw>>),
    Raw(process::Receiver<Raw>),
}

pub(super) async fn on_websocket(connection: Raw) -> (Outlet, Inlet) {
    let (outlet, inlet) = websocket::server(connection, MAX_FRAME).await.split();
    (Outlet::Socket(outlet), Inlet::Socket(inlet))
}

pub(super) fn on_raw(connection: Raw) -> (Outlet, Inlet) {
    let (outlet, inlet) = process::split(connection);
    (Outlet::Raw(outlet), Inlet::Raw(inlet))
}

impl Outlet {
    /// `None` once the peer has gone.
    pub(super) async fn send(&mut self, frame: impl Into<Frame>) -> Option<()> {
        match self {
            Self::Socket(socket) => socket.send(frame.into().into_message()).await.ok(),
            Self::Raw(sender) => sender.send(frame.into()).await.ok(),
        }
    }

    /// Sends what `source` gives up to an exit, and a ping whenever that is quiet.
    pub(super) async fn relay(&mut self, quiet: Duration, source: &mut impl Source) {
        loop {
            let frame = timeout(quiet, source.next_frame())
                .await
                .unwrap_or(Frame::Ping);
            let is_last = matches!(frame, Frame::Control(Control::Exit(_)));
            if self.send(frame).await.is_none() || is_last {
                return;
            }
        }
    }

    /// Says `last` if there is something to say, and closes in good order.
    pub(super) async fn close(mut self, inlet: Inlet, last: Option<ApiError>) {
        let close = async {
            let code = last
                .as_ref()
                .map_or(CloseCode::Normal, |_| CloseCode::Policy);
            if let Some(error) = last {
                self.send(error).await?;
            }
            if let (Self::Socket(outlet), Inlet::Socket(inlet)) = (self, inlet) {
                websocket::close(
                    outlet.reunite(inlet).ok()?,
                    CloseFrame {
                        code,
                        reason: "".into(),
                    },
                )
                .await;
            }
            Some(())
        };
        let _ = timeout(LINGER, close).await;
    }
}

/// A process's output.
pub(super) trait Source {
    /// Safe to cancel.
    async fn next_frame(&mut self) -> Frame;
}

impl Inlet {
    /// `Ok(None)` once the peer has gone.
    pub(super) async fn next(&mut self) -> Result<Option<Frame>, ApiError> {
        use tokio_tungstenite::tungstenite::Error::Capacity;
        match self {
            Self::Raw(receiver) => Ok(receiver.next().await.ok()),
            Self::Socket(socket) => match socket.next().await {
                Some(Err(Capacity(_))) => Err(towline_shared::body::too_large(MAX_FRAME as u64)),
                Some(Ok(Message::Close(_)) | Err(_)) | None => Ok(None),
                Some(Ok(message)) => Frame::from_message(message).map(Some),
            },
        }
    }

    /// Does to the process as the peer says, until that has gone or says something wrong.
    pub(super) async fn obey(
        &mut self,
        input: &Mutex<Input>,
        controls: &Controls,
    ) -> Result<(), ApiError> {
        while let Some(frame) = self.next().await? {
            match frame {
                Frame::Stdin(bytes) => input.lock().await.write(&bytes).await,
                Frame::Control(Control::Eof) => input.lock().await.close().await,
                Frame::Control(Control::Resize { cols, rows }) => controls.resize(cols, rows),
                Frame::Control(Control::Signal { signal }) => {
                    controls.signal(parse_signal(&signal)?)
                }
                Frame::Ping => {}
                _ => {
                    return Err(ApiError::new(
                        Reason::InvalidFrame,
                        "expected input on channel 0, resize, signal or eof",
                    ));
                }
            }
        }
        Ok(())
    }
}
