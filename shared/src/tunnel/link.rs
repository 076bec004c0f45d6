//! The adapter between yamux and the connection. It does two things that yamux does not.
//!
//! **It keeps reading while it cannot write.** yamux stops reading while it holds the reply to a
//! ping that it cannot send. If both ends do so with their socket buffers full, neither ever makes
//! room for the other. So a blocked write moves what has arrived into a backlog.
//!
//! **It gathers frames.** yamux flushes after each one, which costs a TLS record and a system call.
//! Those flushes are ignored. yamux reads only when it has nothing left to write, so a read is the
//! moment to send what has gathered.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::poll_read_buf;

/// Writes are gathered up to this size. A larger one goes out uncopied, behind what has gathered.
const GATHER_SIZE: usize = 32 * 1024;

/// After this much, the streams get to use what has been read: bulk data while it is still in the
/// processor's cache, and small requests before the whole batch that they came in.
const BURST: usize = 256 * 1024;

/// The least that one read adds to the count for [`BURST`]. yamux makes two reads for each frame.
const LEAST_READ: usize = 16 * 1024;

const BACKLOG_CHUNK: usize = 32 * 1024;

/// What a chunk of the backlog costs beyond its bytes. A peer can make each one a single byte.
const CHUNK_COST: usize = 96;

pub(super) struct Link<T> {
    io: T,
    gathered: Vec<u8>,
    /// `io` may be holding bytes that it has accepted.
    unflushed: bool,
    /// Other tasks have had their turn to add to `gathered`.
    yielded: bool,
    /// What has been read since other tasks last had a turn.
    burst: usize,
    backlog: VecDeque<Bytes>,
    backlog_size: usize,
    max_backlog: usize,
}

impl<T: AsyncRead + AsyncWrite + Unpin> Link<T> {
    /// A peer that keeps to its windows cannot send more than `max_backlog` without hearing from
    /// us. One that does loses the connection.
    pub(super) fn new(io: T, max_backlog: usize) -> Self {
        Self {
            io,
            gathered: Vec::new(),
            unflushed: false,
            yielded: false,
            burst: 0,
            backlog: VecDeque::new(),
            backlog_size: 0,
            max_backlog,
        }
    }

    /// Sends what has gathered and then some of `frame`, and returns how much of that.
    fn poll_send(&mut self, cx: &mut Context<'_>, frame: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            let both = [IoSlice::new(&self.gathered), IoSlice::new(frame)];
            let sent = ready!(Pin::new(&mut self.io).poll_write_vectored(cx, &both))?;
            if sent == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.unflushed = true;
            let of_gathered = sent.min(self.gathered.len());
            self.gathered.drain(..of_gathered);
            if self.gathered.is_empty() && (sent > of_gathered || frame.is_empty()) {
                return Poll::Ready(Ok(sent - of_gathered));
            }
        }
    }

    fn poll_send_all(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.gathered.is_empty() {
            ready!(self.poll_send(cx, &[]))?;
            // Thousands of idle tunnels should hold no buffers.
            self.gathered = Vec::new();
        }
        if self.unflushed {
            ready!(Pin::new(&mut self.io).poll_flush(cx))?;
            self.unflushed = false;
        }
        self.yielded = false;
        Poll::Ready(Ok(()))
    }

    /// Moves all that has arrived into the backlog.
    fn read_ahead(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        let mut chunk = BytesMut::with_capacity(BACKLOG_CHUNK);
        while let Poll::Ready(count) = poll_read_buf(Pin::new(&mut self.io), cx, &mut chunk)? {
            if count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.backlog.push_back(Bytes::copy_from_slice(&chunk));
            chunk.clear();
            self.backlog_size += count + CHUNK_COST;
            if self.backlog_size > self.max_backlog {
                return Err(io::Error::other("the peer overran the tunnel's window"));
            }
        }
        Ok(())
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> futures_util::AsyncRead for Link<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        if let Some(chunk) = this.backlog.front_mut() {
            let count = chunk.len().min(buf.len());
            chunk.copy_to_slice(&mut buf[..count]);
            this.backlog_size -= count;
            if this
                .backlog
                .pop_front_if(|chunk| chunk.is_empty())
                .is_some()
            {
                this.backlog_size -= CHUNK_COST;
            }
            return Poll::Ready(Ok(count));
        }
        if this.yielded {
            // While the write is blocked, reading goes on below.
            let _ = this.poll_send_all(cx)?;
        }
        if this.burst >= BURST {
            (this.burst, this.yielded) = (0, true);
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let mut buf = ReadBuf::new(buf);
        let read = Pin::new(&mut this.io).poll_read(cx, &mut buf);
        this.burst = if read.is_ready() {
            this.burst + buf.filled().len().max(LEAST_READ)
        } else {
            0
        };
        if read.is_pending() && !this.yielded && (this.unflushed || !this.gathered.is_empty()) {
            // Go to the back of the queue once, so that the tasks that are ready share one write.
            this.yielded = true;
            cx.waker().wake_by_ref();
        }
        read.map_ok(|()| buf.filled().len())
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> futures_util::AsyncWrite for Link<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        frame: &[u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        if this.gathered.len() + frame.len() <= GATHER_SIZE {
            this.gathered.extend_from_slice(frame);
            return Poll::Ready(Ok(frame.len()));
        }
        let sent = this.poll_send(cx, frame);
        if sent.is_pending() {
            this.read_ahead(cx)?;
        }
        sent
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        ready!(this.poll_send_all(cx))?;
        Pin::new(&mut this.io).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::time::Duration;

    use futures_util::{AsyncReadExt, AsyncWriteExt, FutureExt};
    use tokio::io::duplex;
    use tokio::sync::mpsc;
    use tokio_util::compat::TokioAsyncReadCompatExt;
    use yamux::{Config, Connection, Mode};

    use super::*;

    const STREAMS_EACH_WAY: usize = 64;
    const SIZE: usize = 512 * 1024;

    /// Sends on half of the streams and receives on the rest. The sending starts before the
    /// connection is first polled, so the peer's opening ping finds this end's writes blocked.
    async fn load_one_end<T>(io: T, mode: Mode) -> usize
    where
        T: futures_util::AsyncRead + futures_util::AsyncWrite + Unpin + Send + 'static,
    {
        let mut connection = Connection::new(io, Config::default(), mode);
        for _ in 0..STREAMS_EACH_WAY {
            let mut stream = poll_fn(|cx| connection.poll_new_outbound(cx))
                .await
                .unwrap();
            let data = vec![7; SIZE];
            let queued = stream.write(&data).await.unwrap();
            tokio::spawn(async move {
                stream.write_all(&data[queued..]).await.unwrap();
                stream.close().await.unwrap();
            });
        }
        let (report, mut reports) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(Ok(mut stream)) = poll_fn(|cx| connection.poll_next_inbound(cx)).await {
                let report = report.clone();
                tokio::spawn(async move { report.send(stream.read_to_end(&mut Vec::new()).await) });
            }
        });
        let mut received = 0;
        for _ in 0..STREAMS_EACH_WAY {
            received += reports.recv().await.unwrap().unwrap();
        }
        received
    }

    /// The bytes that arrived, or `None` on a hang. The paused clock moves only when no task can.
    async fn two_way_load<T>(adapt: impl Fn(tokio::io::DuplexStream) -> T) -> Option<usize>
    where
        T: futures_util::AsyncRead + futures_util::AsyncWrite + Unpin + Send + 'static,
    {
        let (near, far) = duplex(4096);
        let both = futures_util::future::join(
            load_one_end(adapt(near), Mode::Client),
            load_one_end(adapt(far), Mode::Server),
        );
        let (near, far) = tokio::time::timeout(Duration::from_secs(60), both)
            .await
            .ok()?;
        Some(near + far)
    }

    #[tokio::test(start_paused = true)]
    async fn two_way_load_on_128_streams_completes() {
        let received = two_way_load(|io| Link::new(io, usize::MAX)).await;
        assert_eq!(received, Some(2 * STREAMS_EACH_WAY * SIZE));
    }

    #[tokio::test(start_paused = true)]
    async fn the_same_load_hangs_without_the_adapter() {
        assert_eq!(two_way_load(|io| io.compat()).await, None);
    }

    #[tokio::test]
    async fn a_peer_that_overruns_the_backlog_is_dropped() {
        let (near, far) = duplex(4096);
        let (mut link, mut peer) = (Link::new(near, 100_000), far.compat());
        let data = vec![0; 200_000];
        let error = tokio::select! {
            written = link.write_all(&data) => written.unwrap_err(),
            _ = peer.write_all(&data).fuse() => panic!("the backlog took more than its bound"),
        };
        assert!(error.to_string().contains("overran"), "{error}");
    }
}
