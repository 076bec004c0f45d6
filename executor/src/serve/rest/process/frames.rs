//! A process's frames on a WebSocket, and on a raw stream.

use futures_util::future::BoxFuture;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{FutureExt, SinkExt, StreamExt};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::{Error, Message};
use towline_shared::limits::LINGER;
use towline_shared::process::{Frame, MAX_FRAME, Receiver, STDIN, Sender};
use towline_shared::websocket::{self, InPieces, Piece, Raw};
use towline_shared::{ApiError, body};

use crate::memory::Spool;
use crate::process::{Arriving, Heard, Inlet, Outlet, Turn};

type Socket = WebSocketStream<InPieces<Raw>>;
type SocketOutlet = SplitSink<Socket, Message>;

/// Nothing of a message is passed on until all of it has come.
pub(super) struct SocketInlet {
    pieces: SplitStream<Socket>,
    message: Option<Underway>,
    /// Work on the latest piece. It is kept here so that `receive` can be cancelled.
    gathering: Option<BoxFuture<'static, Result<Gathered, ApiError>>>,
}

enum Underway {
    Input(Spool),
    Other(Box<Arriving>),
}

enum Gathered {
    Part(Option<Underway>),
    Whole(Heard),
}

pub(super) async fn open_socket(connection: Raw) -> (SocketOutlet, SocketInlet) {
    let socket = websocket::server_in_pieces(connection, MAX_FRAME).await;
    let (outlet, pieces) = socket.split();
    let inlet = SocketInlet {
        pieces,
        message: None,
        gathering: None,
    };
    (outlet, inlet)
}

/// Sends the error, if there is one, and closes in good order.
pub(super) async fn close_socket(
    mut outlet: SocketOutlet,
    inlet: SocketInlet,
    outcome: Result<(), ApiError>,
) {
    let SocketInlet {
        pieces,
        message,
        gathering,
    } = inlet;
    drop((message, gathering));
    let close = async {
        let code = match outcome {
            Ok(()) => CloseCode::Normal,
            Err(error) => {
                Outlet::send(&mut outlet, error.into()).await?;
                CloseCode::Policy
            }
        };
        let reason = "".into();
        websocket::close(outlet.reunite(pieces).ok()?, CloseFrame { code, reason }).await;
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
    async fn receive(&mut self) -> Result<Option<Heard>, ApiError> {
        loop {
            if let Some(gathering) = &mut self.gathering {
                let gathered = gathering.await;
                self.gathering = None;
                match gathered? {
                    Gathered::Part(message) => self.message = message,
                    Gathered::Whole(heard) => return Ok(Some(heard)),
                }
            }
            let piece = match self.pieces.next().await {
                Some(Err(Error::Capacity(_))) => return Err(body::too_large(MAX_FRAME as u64)),
                Some(Ok(Message::Close(_)) | Err(_)) | None => return Ok(None),
                Some(Ok(Message::Binary(piece))) => Piece::of(piece),
                Some(Ok(_)) => return Ok(Some(Heard::Frame(Frame::Ping))),
            };
            self.gathering = Some(gather(self.message.take(), piece).boxed());
        }
    }
}

async fn gather(message: Option<Underway>, mut piece: Piece) -> Result<Gathered, ApiError> {
    let mut message = match (message, piece.bytes.first()) {
        (Some(message), _) => message,
        (None, None) if !piece.is_last => return Ok(Gathered::Part(None)),
        (None, Some(&STDIN)) if !piece.is_text => {
            piece.bytes = piece.bytes.slice(1..);
            Underway::Input(Spool::new())
        }
        (None, _) => Underway::Other(Box::new(Arriving::new())),
    };
    match &mut message {
        Underway::Input(input) => input.push(piece.bytes).await.map_err(Spool::failure)?,
        Underway::Other(other) => other.push(piece.bytes).await?,
    }
    Ok(match message {
        message if !piece.is_last => Gathered::Part(Some(message)),
        Underway::Input(input) => Gathered::Whole(Heard::Input(input.finish())),
        Underway::Other(other) => {
            let parse: fn(&[u8]) -> _ = match piece.is_text {
                true => |json| body::parse_json(json).map(Frame::Control),
                false => |bytes| Frame::from_message(Message::binary(bytes.to_vec())),
            };
            let (frame, _, turn) = other.parse_with(parse).await?;
            Gathered::Whole(Heard::new(frame, turn))
        }
    })
}

impl Outlet for Sender<Raw> {
    async fn send(&mut self, frame: Frame) -> Option<()> {
        Sender::send(self, frame).await.ok()
    }
}

impl Inlet for Receiver<Raw> {
    async fn receive(&mut self) -> Result<Option<Heard>, ApiError> {
        let frame = self.next().await.ok();
        Ok(frame.map(|frame| Heard::new(frame, Turn::default())))
    }
}
