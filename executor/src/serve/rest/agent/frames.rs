//! The server's end of a WebSocket whose messages are never held whole, as the library's would be.

use std::io;
use std::pin::pin;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, Join, Sink};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::OpCode;
use tokio_tungstenite::tungstenite::{Error, Message};
use towline_shared::websocket::{self, InPieces, Piece};
use towline_shared::{ApiError, body};

use crate::agent::text::Rope;
use crate::agent::{Incoming, Intake};

/// A message that has passed this size may not stall.
const LARGE: u64 = 48 * 1024;

pub(super) struct Reader<'a, T> {
    /// The library's own answers are discarded, since they could land inside a frame of [`send`].
    pieces: WebSocketStream<InPieces<Join<T, Sink>>>,
    intake: &'a Intake,
    /// The message whose first pieces have come.
    begun: Option<Incoming>,
}

pub(super) enum Received {
    Message(Rope),
    Ping(Bytes),
    /// With the code that the client gave, if it gave one.
    Close(Bytes),
}

pub(super) enum Fault {
    /// The connection ended, or is no WebSocket.
    Broken,
    /// The client is in the middle of a message that cannot be taken.
    Refused(ApiError),
}

impl<'a, T: AsyncRead + Unpin> Reader<'a, T> {
    pub(super) async fn new(connection: T, intake: &'a Intake) -> Self {
        let connection = tokio::io::join(connection, tokio::io::sink());
        Self {
            pieces: websocket::server_in_pieces(connection, intake.max_size as usize).await,
            intake,
            begun: None,
        }
    }

    /// If it is cancelled, the reader must not be used.
    pub(super) async fn next(&mut self) -> Result<Received, Fault> {
        loop {
            let next = match self.begun.as_ref().filter(|it| it.len() > LARGE) {
                Some(message) => message.in_time(self.pieces.next()).await?,
                None => self.pieces.next().await,
            };
            let piece = match next {
                Some(Ok(Message::Binary(piece))) => Piece::of(piece),
                Some(Ok(Message::Ping(payload))) => return Ok(Received::Ping(payload)),
                Some(Ok(Message::Close(frame))) => {
                    let code = frame.map(|frame| u16::from(frame.code).to_be_bytes());
                    return Ok(Received::Close(code.into_iter().flatten().collect()));
                }
                Some(Ok(_)) => continue,
                Some(Err(Error::Capacity(_))) => {
                    return Err(body::too_large(self.intake.max_size).into());
                }
                Some(Err(_)) | None => return Err(Fault::Broken),
            };
            let mut message = self.begun.take().unwrap_or_else(|| self.intake.incoming());
            message.push(piece.bytes).await?;
            if piece.is_last {
                return Ok(Received::Message(message.finish()));
            }
            self.begun = Some(message);
        }
    }
}

/// Sends `payload` as one frame.
pub(super) async fn send(
    connection: &mut (impl AsyncWrite + Unpin),
    opcode: OpCode,
    payload: impl Into<Rope>,
) -> io::Result<()> {
    let (payload, mut start) = (payload.into(), Vec::new());
    let header = FrameHeader {
        opcode,
        ..FrameHeader::default()
    };
    header
        .format(payload.len(), &mut start)
        .map_err(io::Error::other)?;
    let mut chunks = pin!(Rope::from(Bytes::from(start)).then(payload).chunks());
    while let Some(chunk) = chunks.try_next().await? {
        connection.write_all(&chunk).await?;
    }
    connection.flush().await
}

impl From<ApiError> for Fault {
    fn from(error: ApiError) -> Self {
        Self::Refused(error)
    }
}
