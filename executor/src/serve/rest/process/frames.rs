//! A process's frames on a WebSocket, and on a raw stream.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{FutureExt, SinkExt, StreamExt};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::{Error, Message};
use towline_shared::limits::LINGER;
use towline_shared::process::{Control, Frame, MAX_FRAME, Receiver, STDIN, Sender};
use towline_shared::websocket::{self, InPieces, Piece, Raw};
use towline_shared::{ApiError, body};

use crate::process::{Arriving, Inlet, Outlet, Turn};

type Socket = WebSocketStream<InPieces<Raw>>;
type SocketOutlet = SplitSink<Socket, Message>;

/// Input is passed on piece by piece. Any other message is gathered, and then parsed.
pub(super) struct SocketInlet {
    pieces: SplitStream<Socket>,
    message: Underway,
    /// Work on a gathered message. It is kept here so that `receive` can be cancelled.
    gathering: Option<BoxFuture<'static, Result<Gathered, ApiError>>>,
    /// That of a `start`, until the next frame is asked for.
    turn: Turn,
}

#[derive(Default)]
enum Underway {
    #[default]
    Nothing,
    Input,
    Other(Box<Arriving>),
}

enum Gathered {
    Part(Box<Arriving>),
    Whole(Frame, Turn),
}

pub(super) async fn open_socket(connection: Raw) -> (SocketOutlet, SocketInlet) {
    let socket = websocket::server_in_pieces(connection, MAX_FRAME).await;
    let (outlet, pieces) = socket.split();
    let inlet = SocketInlet {
        pieces,
        message: Underway::Nothing,
        gathering: None,
        turn: Turn::default(),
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
        turn,
    } = inlet;
    drop((message, gathering, turn));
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
    async fn receive(&mut self) -> Result<Option<Frame>, ApiError> {
        self.turn = Turn::default();
        loop {
            if let Some(gathering) = &mut self.gathering {
                let gathered = gathering.await;
                self.gathering = None;
                match gathered? {
                    Gathered::Part(message) => self.message = Underway::Other(message),
                    Gathered::Whole(frame, turn) => {
                        if let Frame::Control(Control::Start(_)) = frame {
                            self.turn = turn;
                        }
                        return Ok(Some(frame));
                    }
                }
            }
            let piece = match self.pieces.next().await {
                Some(Err(Error::Capacity(_))) => return Err(body::too_large(MAX_FRAME as u64)),
                Some(Ok(Message::Close(_)) | Err(_)) | None => return Ok(None),
                Some(Ok(Message::Binary(piece))) => Piece::of(piece),
                Some(Ok(_)) => return Ok(Some(Frame::Ping)),
            };
            if let Some(input) = self.sort(piece) {
                return Ok(Some(Frame::Stdin(input)));
            }
        }
    }
}

impl SocketInlet {
    /// Returns the piece's bytes if they are input.
    fn sort(&mut self, mut piece: Piece) -> Option<Bytes> {
        let message = match (std::mem::take(&mut self.message), piece.bytes.first()) {
            (Underway::Nothing, None) if !piece.is_last => return None,
            (Underway::Nothing, Some(&STDIN)) if !piece.is_text => {
                piece.bytes = piece.bytes.slice(1..);
                None
            }
            (Underway::Nothing, _) => Some(Box::new(Arriving::new())),
            (Underway::Input, _) => None,
            (Underway::Other(message), _) => Some(message),
        };
        if let Some(message) = message {
            self.gathering = Some(gather(message, piece).boxed());
            return None;
        }
        if !piece.is_last {
            self.message = Underway::Input;
        }
        Some(piece.bytes)
    }
}

async fn gather(mut message: Box<Arriving>, piece: Piece) -> Result<Gathered, ApiError> {
    message.push(piece.bytes).await?;
    if !piece.is_last {
        return Ok(Gathered::Part(message));
    }
    let parse: fn(&[u8]) -> _ = match piece.is_text {
        true => |json| body::parse_json(json).map(Frame::Control),
        false => |bytes| Frame::from_message(Message::binary(bytes.to_vec())),
    };
    let (frame, _, turn) = message.parse_with(parse).await?;
    Ok(Gathered::Whole(frame, turn))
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
