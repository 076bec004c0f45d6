//! A byte stream that outlives the tunnel under it.
//!
//! A yamux stream cannot tell a cut from an end, cannot be half-closed, and dies with its tunnel. A
//! [`Tether`] marks its own end in each direction, and keeps what it has written until the peer has
//! it. When a tunnel drops, the frontend opens a stream on the next one and both ends go on
//! from the byte that the other has, so nothing is lost, repeated or run twice. Like any other
//! stream, a tether carries HTTP/1.1.

mod carrier;
mod conduit;
mod state;

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use super::{Buffers, Flow};
pub use carrier::{Carried, Carrier};
pub use conduit::Conduit;
use state::State;

/// The application's end. Reading gives an end only if the peer shut its side down, and an error if
/// the peer was dropped without that or could not be reached again.
pub struct Tether(Arc<Mutex<State>>);

/// The first bytes on a stream that carries a tether. The frontend sends them.
#[derive(Debug, Clone, Copy)]
pub struct Opening {
    pub id: u128,
    /// Whether this stream starts the tether, or takes over from one that was cut.
    pub is_first: bool,
    /// Only a first stream says it.
    pub flow: Flow,
    /// How long the executor should wait for the next stream after a cut.
    pub resume_timeout: Duration,
}

impl Tether {
    pub fn new(flow: Flow, buffers: &Arc<Buffers>) -> (Self, Carrier) {
        let state = Arc::new(Mutex::new(State::new(flow, buffers)));
        (Self(state.clone()), Carrier::new(state))
    }
}

impl Opening {
    /// No HTTP request begins with this byte.
    pub const MARK: u8 = 0;

    const FIRST_FRUGAL: u8 = 2;

    pub fn new(flow: Flow, resume_timeout: Duration) -> Self {
        Self {
            id: rand::random(),
            is_first: true,
            flow,
            resume_timeout,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let resume_timeout = self.resume_timeout.as_millis() as u64;
        let kind = match (self.is_first, self.flow) {
            (false, _) => 0,
            (true, Flow::Standard) => 1,
            (true, Flow::Frugal) => Self::FIRST_FRUGAL,
        };
        [
            &[Self::MARK, kind][..],
            &self.id.to_be_bytes(),
            &resume_timeout.to_be_bytes(),
        ]
        .concat()
    }

    pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let [_mark, kind] = stream.read_u16().await?.to_be_bytes();
        Ok(Self {
            is_first: kind != 0,
            flow: match kind {
                Self::FIRST_FRUGAL => Flow::Frugal,
                _ => Flow::Standard,
            },
            id: stream.read_u128().await?,
            resume_timeout: Duration::from_millis(stream.read_u64().await?),
        })
    }
}

impl AsyncRead for Tether {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.0.lock().poll_read(cx, buf)
    }
}

impl AsyncWrite for Tether {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.lock().poll_write(cx, &[io::IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.0.lock().poll_write(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// What was written is the carrier's to deliver, even after the tether is dropped.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.lock().end();
        Poll::Ready(Ok(()))
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        self.0.lock().leave();
    }
}

#[cfg(test)]
mod tests;
