//! Taking a WebSocket's messages in small pieces.
//!
//! tungstenite holds a message until it is whole, and keeps the buffer afterwards. So an adapter under
//! it makes each piece of a message a binary message of its own, after one byte of flags. Control
//! frames, and those that break the protocol, pass as they are for tungstenite to deal with.

use std::io::{self, Cursor};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Control, Data, OpCode};

/// With its flags.
pub(super) const PIECE_SIZE: usize = 16 * 1024;

/// Reading waits while pongs of this size are unsent, since tungstenite would queue any number.
const MAX_OWED: u64 = 16 * 1024;

const TEXT: u8 = 1;
const LAST: u8 = 2;

/// A part of a text or binary message. It may be empty, and text may be cut inside a character.
pub struct Piece {
    pub is_text: bool,
    pub is_last: bool,
    pub bytes: Bytes,
}

pub struct InPieces<T> {
    connection: BufReader<T>,
    limit: u64,
    /// What has come of the next frame's header.
    header: Vec<u8>,
    /// The flags of the message that is under way, and its size up to the end of this frame.
    message: Option<(u8, u64)>,
    frame: Option<Frame>,
    /// What is given out next: `head`, and then `passing` bytes of the connection.
    head: Bytes,
    passing: u64,
    /// The size of the pongs that have come due since the last flush.
    owed: u64,
    /// Who waits for that flush.
    reader: Option<Waker>,
}

/// The rest of a frame that is being cut up.
struct Frame {
    left: u64,
    /// Turned so that it starts at the next byte.
    mask: [u8; 4],
    flags: u8,
}

impl Piece {
    /// From a binary message that came through [`InPieces`].
    pub fn of(mut bytes: Bytes) -> Self {
        let flags = bytes.try_get_u8().unwrap_or_default();
        Self {
            is_text: flags & TEXT != 0,
            is_last: flags & LAST != 0,
            bytes,
        }
    }
}

impl<T: AsyncRead> InPieces<T> {
    pub(super) fn new(connection: T, limit: usize) -> Self {
        Self {
            connection: BufReader::with_capacity(1024, connection),
            limit: limit as u64,
            header: Vec::new(),
            message: None,
            frame: None,
            head: Bytes::new(),
            passing: 0,
            owed: 0,
            reader: None,
        }
    }

    fn begin_frame(&mut self, header: &FrameHeader, length: u64) -> io::Result<()> {
        if header.opcode == OpCode::Control(Control::Ping) {
            self.owed = self.owed.saturating_add(length).saturating_add(2);
        }
        let is_plain = !(header.rsv1 || header.rsv2 || header.rsv3);
        let (mask, (flags, size)) = match (header.mask, header.opcode, self.message) {
            (Some(mask), OpCode::Data(kind), message) if is_plain => match (kind, message) {
                (Data::Text, None) => (mask, (TEXT, 0)),
                (Data::Binary, None) => (mask, (0, 0)),
                (Data::Continue, Some(message)) => (mask, message),
                _ => return Err(io::Error::other("a message's frames are out of order")),
            },
            _ => return self.give(header, length, &[]),
        };
        let size = size.saturating_add(length);
        if size > self.limit {
            // tungstenite refuses this by its length alone.
            return self.give(header, size.max(PIECE_SIZE as u64 + 1), &[]);
        }
        self.message = (!header.is_final).then_some((flags, size));
        self.frame = Some(Frame {
            left: length,
            mask,
            flags: flags | if header.is_final { LAST } else { 0 },
        });
        Ok(())
    }

    fn begin_piece(&mut self, mut frame: Frame) -> io::Result<()> {
        let length = frame.left.min(PIECE_SIZE as u64 - 1);
        // The payload stays masked as it is, behind the flags.
        let mut mask = frame.mask;
        mask.rotate_right(1);
        frame.mask.rotate_left(length as usize % 4);
        frame.left -= length;
        let flags = frame.flags & if frame.left == 0 { !0 } else { !LAST };
        self.frame = Some(frame).filter(|frame| frame.left > 0);
        let header = FrameHeader {
            opcode: OpCode::Data(Data::Binary),
            mask: Some(mask),
            ..FrameHeader::default()
        };
        self.give(&header, length, &[flags ^ mask[0]])
    }

    fn give(&mut self, header: &FrameHeader, length: u64, prefix: &[u8]) -> io::Result<()> {
        let mut head = Vec::new();
        let formatted = header.format(length + prefix.len() as u64, &mut head);
        formatted.map_err(io::Error::other)?;
        head.extend_from_slice(prefix);
        (self.head, self.passing) = (head.into(), length);
        Ok(())
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for InPieces<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while this.head.is_empty() && this.passing == 0 {
            if let Some(frame) = this.frame.take() {
                this.begin_piece(frame)?;
                break;
            }
            if this.owed > MAX_OWED {
                this.reader = Some(cx.waker().clone());
                return Poll::Pending;
            }
            let &[byte, ..] = ready!(Pin::new(&mut this.connection).poll_fill_buf(cx))? else {
                return Poll::Ready(Ok(()));
            };
            Pin::new(&mut this.connection).consume(1);
            this.header.push(byte);
            let parsed = FrameHeader::parse(&mut Cursor::new(&this.header));
            if let Some((header, length)) = parsed.map_err(io::Error::other)? {
                this.header.clear();
                this.begin_frame(&header, length)?;
            }
        }
        if !this.head.is_empty() {
            buffer.put_slice(&this.head.split_to(this.head.len().min(buffer.remaining())));
            return Poll::Ready(Ok(()));
        }
        let wanted = this.passing.min(buffer.remaining() as u64) as usize;
        let mut part = ReadBuf::new(buffer.initialize_unfilled_to(wanted));
        ready!(Pin::new(&mut this.connection).poll_read(cx, &mut part))?;
        let count = part.filled().len();
        buffer.advance(count);
        this.passing -= count as u64;
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncWrite for InPieces<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.connection).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = ready!(Pin::new(&mut self.connection).poll_flush(cx));
        self.owed = 0;
        self.reader.take().into_iter().for_each(Waker::wake);
        Poll::Ready(flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.connection).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{SinkExt, StreamExt};
    use tokio_tungstenite::WebSocketStream;
    use tokio_tungstenite::tungstenite::protocol::{Role, frame};
    use tokio_tungstenite::tungstenite::{Error, Message};

    use super::*;
    use crate::websocket::server_in_pieces;

    const LIMIT: usize = 100_000;

    fn fragment(kind: Data, bytes: &[u8], is_final: bool) -> Message {
        let frame = frame::Frame::message(bytes.to_vec(), OpCode::Data(kind), is_final);
        Message::Frame(frame)
    }

    /// The messages that the server puts together from what is `sent`, up to its first error.
    async fn received(sent: Vec<Message>) -> (Vec<Message>, Option<Error>) {
        let (near, far) = tokio::io::duplex(777);
        let mut client = WebSocketStream::from_raw_socket(near, Role::Client, None).await;
        tokio::spawn(async move {
            client
                .send_all(&mut futures_util::stream::iter(sent).map(Ok))
                .await?;
            client.close(None).await?;
            while client.next().await.is_some() {}
            Ok::<_, Error>(())
        });
        let mut server = server_in_pieces(far, LIMIT).await;
        let (mut messages, mut bytes) = (Vec::new(), Vec::new());
        loop {
            let piece = match server.next().await.unwrap() {
                Ok(Message::Binary(piece)) => Piece::of(piece),
                Ok(Message::Close(_)) => return (messages, None),
                Err(error) => return (messages, Some(error)),
                Ok(other) => {
                    messages.push(other);
                    continue;
                }
            };
            assert!(piece.bytes.len() < PIECE_SIZE);
            bytes.extend_from_slice(&piece.bytes);
            if piece.is_last {
                let whole = std::mem::take(&mut bytes);
                messages.push(match piece.is_text {
                    true => Message::text(String::from_utf8(whole).unwrap()),
                    false => Message::binary(whole),
                });
            }
        }
    }

    #[tokio::test]
    async fn the_pieces_add_up_to_each_message_however_it_is_framed() {
        let long = Vec::from_iter((0..LIMIT).map(|n| (n % 251) as u8));
        let sizes = [0, 1, 126, PIECE_SIZE - 1, PIECE_SIZE, LIMIT];
        let mut expected = Vec::from(sizes.map(|size| Message::binary(long[..size].to_vec())));
        expected.push(Message::text("字".repeat(20_000)));
        let (mut sent, ping) = (expected.clone(), Message::Ping("p".into()));
        sent.extend([
            fragment(Data::Text, b"a\xc3", false),
            ping.clone(),
            fragment(Data::Continue, b"\xa9", false),
            fragment(Data::Continue, b"", true),
        ]);
        expected.extend([ping, Message::text("aé")]);
        let (messages, error) = received(sent).await;
        assert!(messages == expected && error.is_none(), "{error:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_peer_that_pings_and_does_not_read_waits_and_then_gets_every_pong() {
        const COUNT: usize = 2000;
        let (near, far) = tokio::io::duplex(777);
        let client = WebSocketStream::from_raw_socket(near, Role::Client, None).await;
        let (mut outlet, inlet) = client.split();
        tokio::spawn(server_in_pieces(far, LIMIT).await.count());
        let mut pinging = tokio::spawn(async move {
            for _ in 0..COUNT {
                outlet.send(Message::Ping(vec![0; 125].into())).await?;
            }
            Ok::<_, Error>(())
        });
        // Paused time passes only when every task waits.
        let rest = std::time::Duration::from_secs(1);
        assert!(tokio::time::timeout(rest, &mut pinging).await.is_err());
        let pongs = tokio::time::timeout(rest, inlet.take(COUNT).collect::<Vec<_>>()).await;
        assert!(
            pongs
                .unwrap()
                .iter()
                .all(|pong| matches!(pong, Ok(Message::Pong(_))))
        );
    }

    #[tokio::test]
    async fn a_message_over_the_limit_or_out_of_order_is_an_error() {
        let start = || fragment(Data::Binary, &[0; LIMIT], false);
        let rest = || fragment(Data::Continue, b"a", true);
        for sent in [
            vec![Message::binary(vec![0; LIMIT + 1])],
            vec![start(), rest()],
        ] {
            assert!(matches!(received(sent).await.1, Some(Error::Capacity(_))));
        }
        for sent in [vec![rest()], vec![start(), Message::text("a")]] {
            let (messages, error) = received(sent).await;
            assert!(messages.is_empty() && error.is_some());
        }
    }
}
