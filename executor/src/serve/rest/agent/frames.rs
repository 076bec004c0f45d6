//! The server's end of a WebSocket whose messages are never held whole, as the library's would be.

use std::io::{self, Cursor};
use std::pin::pin;

use bytes::Bytes;
use futures_util::TryStreamExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Control, Data, OpCode};
use towline_shared::ApiError;

use crate::agent::text::Rope;
use crate::agent::{Incoming, Intake};

/// What is read of a frame at once. A message that has passed it may not stall.
const PIECE: u64 = 64 * 1024;

/// The longest payload of a control frame.
pub(super) const MAX_CONTROL: usize = 125;

pub(super) struct Reader<T> {
    connection: BufReader<T>,
    /// The message whose first frames have come.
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

impl<T: AsyncRead + Unpin> Reader<T> {
    pub(super) fn new(connection: T) -> Self {
        Self {
            connection: BufReader::new(connection),
            begun: None,
        }
    }

    /// If it is cancelled, the reader must not be used.
    pub(super) async fn next(&mut self, intake: &Intake) -> Result<Received, Fault> {
        loop {
            let (header, size) = watched(&self.begun, read_header(&mut self.connection)).await?;
            let is_plain = !(header.rsv1 || header.rsv2 || header.rsv3);
            let mask = header.mask.filter(|_| is_plain).ok_or(Fault::Broken)?;
            let is_first = match header.opcode {
                OpCode::Data(kind) => kind != Data::Continue,
                OpCode::Control(_) if !header.is_final || size > MAX_CONTROL as u64 => {
                    return Err(Fault::Broken);
                }
                OpCode::Control(kind) => {
                    let mut payload = vec![0; size as usize];
                    watched(&self.begun, self.connection.read_exact(&mut payload)).await?;
                    unmask(&mut payload, mask, 0);
                    match (kind, Bytes::from(payload)) {
                        (Control::Ping, payload) => return Ok(Received::Ping(payload)),
                        (Control::Close, payload) if payload.len() >= 2 => {
                            return Ok(Received::Close(payload.slice(..2)));
                        }
                        (Control::Close, _) => return Ok(Received::Close(Bytes::new())),
                        _ => continue,
                    }
                }
            };
            if is_first == self.begun.is_some() {
                return Err(Fault::Broken);
            }
            let mut message = self.begun.take().unwrap_or_else(|| intake.incoming());
            self.read_payload(&mut message, size, mask).await?;
            if header.is_final {
                return Ok(Received::Message(message.finish()));
            }
            self.begun = Some(message);
        }
    }

    /// The connection, for input that will not be kept.
    pub(super) fn into_inner(self) -> T {
        self.connection.into_inner()
    }

    async fn read_payload(
        &mut self,
        message: &mut Incoming,
        size: u64,
        mask: [u8; 4],
    ) -> Result<(), Fault> {
        message.expect(size)?;
        let mut done = 0;
        while done < size {
            let most = PIECE.min(size - done);
            let mut piece = Vec::with_capacity(most as usize);
            let mut payload = (&mut self.connection).take(most);
            if watched([&*message], payload.read_buf(&mut piece)).await? == 0 {
                return Err(Fault::Broken);
            }
            unmask(&mut piece, mask, done);
            done += piece.len() as u64;
            message.push(piece.into()).await?;
        }
        Ok(())
    }
}

/// Gives up on a `read` that stalls in the middle of a large message.
async fn watched<T>(
    message: impl IntoIterator<Item = &Incoming>,
    read: impl Future<Output = io::Result<T>>,
) -> Result<T, Fault> {
    let large = message.into_iter().find(|message| message.len() > PIECE);
    let outcome = match large {
        Some(message) => message.in_time(read).await?,
        None => read.await,
    };
    outcome.map_err(|_| Fault::Broken)
}

async fn read_header(connection: &mut (impl AsyncRead + Unpin)) -> io::Result<(FrameHeader, u64)> {
    let mut bytes = Vec::new();
    loop {
        bytes.push(connection.read_u8().await?);
        if let Some(header) =
            FrameHeader::parse(&mut Cursor::new(&bytes)).map_err(io::Error::other)?
        {
            return Ok(header);
        }
    }
}

/// `bytes` begin at `offset` of their frame's payload.
fn unmask(bytes: &mut [u8], mask: [u8; 4], offset: u64) {
    let mask: [u8; 16] = std::array::from_fn(|at| mask[(at + (offset % 4) as usize) % 4]);
    let (words, rest) = bytes.as_chunks_mut();
    for word in words {
        *word = (u128::from_ne_bytes(*word) ^ u128::from_ne_bytes(mask)).to_ne_bytes();
    }
    rest.iter_mut()
        .zip(mask)
        .for_each(|(byte, mask)| *byte ^= mask);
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
