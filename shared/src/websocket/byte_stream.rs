//! A stream of bytes as a WebSocket's binary messages.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::error::ProtocolError;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::limited_to;

/// Released daemons take no larger one. A longer write is cut short.
const MAX_MESSAGE: usize = 256 * 1024;

/// Reading waits while this many pongs are unsent, since tungstenite would queue any number. To wait
/// for each could deadlock two ends that both have much to write.
const MAX_OWED_PONGS: usize = 256;

/// Shutting it down closes the WebSocket, and so both directions.
pub struct ByteStream<T> {
    socket: WebSocketStream<T>,
    unread: Bytes,
    pings: Option<Interval>,
    /// The pings that have come since the last flush.
    owed_pongs: usize,
}

impl<T: AsyncRead + AsyncWrite + Unpin> ByteStream<T> {
    /// On a connection that has just been upgraded.
    pub async fn new(connection: T, role: Role) -> Self {
        let config = limited_to(MAX_MESSAGE)
            .read_buffer_size(16 * 1024)
            .write_buffer_size(0);
        let socket = WebSocketStream::from_raw_socket(connection, role, Some(config));
        socket.await.into()
    }

    /// Keeps proxies from closing it as idle. Reading sends the pings, so one task must both read
    /// and write: the socket has room for only one writer's waker.
    pub fn with_pings(self, period: Duration) -> Self {
        let period = period.max(Duration::from_millis(1));
        let mut pings = interval_at(Instant::now() + period, period);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let pings = Some(pings);
        Self { pings, ..self }
    }

    /// A socket that is blocked gets none, and one that has failed says so to its reader.
    fn ping_if_due(&mut self, cx: &mut Context<'_>) {
        while let Some(pings) = &mut self.pings
            && pings.poll_tick(cx).is_ready()
        {
            if let Poll::Ready(Ok(())) = self.socket.poll_ready_unpin(cx) {
                let _ = self.socket.start_send_unpin(Message::Ping(Bytes::new()));
                let _ = self.socket.poll_flush_unpin(cx);
            }
        }
    }
}

impl<T> From<WebSocketStream<T>> for ByteStream<T> {
    fn from(socket: WebSocketStream<T>) -> Self {
        Self {
            socket,
            unread: Bytes::new(),
            pings: None,
            owed_pongs: 0,
        }
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncRead for ByteStream<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            self.ping_if_due(cx);
            if self.owed_pongs >= MAX_OWED_PONGS {
                ready!(self.as_mut().poll_flush(cx))?;
            }
            match ready!(self.socket.poll_next_unpin(cx))
                .transpose()
                .map_err(into_io)?
            {
                Some(Message::Binary(bytes)) => self.unread = bytes,
                Some(Message::Close(_)) | None => break,
                Some(Message::Ping(_)) => self.owed_pongs += 1,
                Some(Message::Text(_)) => {
                    return Poll::Ready(Err(io::Error::other("a message is text, and not binary")));
                }
                Some(_) => {}
            }
        }
        let count = self.unread.len().min(buf.remaining());
        buf.put_slice(&self.unread[..count]);
        self.unread.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncWrite for ByteStream<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.socket.poll_ready_unpin(cx)).map_err(into_io)?;
        let mut message = Vec::with_capacity(bufs.iter().map(|buf| buf.len()).sum());
        for buf in bufs {
            message.extend_from_slice(&buf[..buf.len().min(MAX_MESSAGE - message.len())]);
        }
        let count = message.len();
        self.socket
            .start_send_unpin(Message::binary(message))
            .map_err(into_io)?;
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = ready!(self.socket.poll_flush_unpin(cx));
        self.owed_pongs = 0;
        Poll::Ready(flushed.map_err(into_io))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_close_unpin(cx).map_err(into_io)
    }
}

fn into_io(error: Error) -> io::Error {
    match error {
        Error::Io(error) => error,
        // Either end simply hangs up, as it does without a WebSocket.
        Error::Protocol(ProtocolError::ResetWithoutClosingHandshake) => {
            io::ErrorKind::UnexpectedEof.into()
        }
        other => io::Error::other(other),
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn reading_waits_for_a_peer_that_pings_and_takes_no_pongs() {
        let (near, far) = tokio::io::duplex(777);
        let client = WebSocketStream::from_raw_socket(near, Role::Client, None).await;
        let (mut outlet, inlet) = client.split();
        let mut server = ByteStream::new(far, Role::Server).await;
        tokio::spawn(async move {
            for _ in 0..10 * MAX_OWED_PONGS {
                outlet.send(Message::Ping(vec![0; 125].into())).await?;
            }
            outlet.send(Message::binary(vec![7])).await
        });
        // Paused time passes only when every task waits.
        let rest = Duration::from_secs(1);
        assert!(timeout(rest, server.read_u8()).await.is_err());
        tokio::spawn(inlet.count());
        assert_eq!(timeout(rest, server.read_u8()).await.unwrap().unwrap(), 7);
    }
}
