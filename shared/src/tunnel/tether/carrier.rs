//! Moving a tether's bytes over one stream after another.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::Conduit;
use super::state::{Breach, DATA, GONE, HEADER_SIZE, State, header};
use crate::tunnel::queue::Queue;

/// The tunnel's side of a tether. Dropping it tells the application that the tether is cut.
pub struct Carrier(Arc<Mutex<State>>);

/// How a stream's part in a tether ended.
#[derive(Debug, PartialEq, Eq)]
pub enum Carried {
    /// The tether is over.
    ToTheEnd,
    /// The stream broke, and another may take over.
    UntilCut,
}

impl Carrier {
    pub(super) fn new(state: Arc<Mutex<State>>) -> Self {
        Self(state)
    }

    /// Runs the tether on `stream`, after sending `opening`. Safe to cancel, which is like a cut.
    pub async fn carry(&self, stream: impl Conduit, is_first: bool, opening: Vec<u8>) -> Carried {
        let mut frames = Queue::default();
        frames.push_small(&opening);
        self.0.lock().begin(is_first, &mut frames);
        // Both directions run in this task, and neither holds the lock across a wait.
        let stream = Mutex::new(stream);
        let send = async {
            loop {
                poll_fn(|cx| self.0.lock().poll_frames(cx, &mut frames)).await;
                while !frames.is_empty() {
                    let write = poll_fn(|cx| stream.lock().poll_send(cx, &mut frames));
                    if !matches!(write.await, Ok(1..)) {
                        // What the peer sent before it went is still to be read.
                        return std::future::pending().await;
                    }
                }
                tokio::task::consume_budget().await;
            }
        };
        let received = tokio::select! {
            biased;
            received = self.receive(&stream) => received,
            never = send => never,
        };
        if received.is_err() {
            return Carried::UntilCut;
        }
        // The peer waits to hear that its last frames arrived. A frame of ours may be half sent, in
        // which case this is lost, and the peer learns the same on its next stream.
        if frames.is_empty() {
            Self::refuse(stream.into_inner()).await;
        }
        Carried::ToTheEnd
    }

    /// Returns once the application has dropped its end.
    pub async fn abandoned(&self) {
        poll_fn(|cx| self.0.lock().poll_left(cx)).await;
    }

    /// Tells the peer that the tether which it wants to go on with is over.
    pub async fn refuse(mut stream: impl AsyncWrite + Unpin) {
        let _ = futures_util::FutureExt::now_or_never(stream.write_all(&header(GONE, 0)));
    }

    /// Takes in frames until the peer has gone or has broken the rules. An error is a cut.
    async fn receive(&self, stream: &Mutex<impl Conduit>) -> io::Result<()> {
        loop {
            let (mut head, mut filled) = ([0; HEADER_SIZE], 0);
            while filled < HEADER_SIZE {
                let read =
                    poll_fn(|cx| std::pin::pin!(stream.lock().read(&mut head[filled..])).poll(cx));
                match read.await? {
                    0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                    count => filled += count,
                }
            }
            let [kind, value @ ..] = head;
            let value = u64::from_be_bytes(value);
            let outcome = match kind {
                DATA => self.receive_data(stream, value).await?,
                _ => self.0.lock().receive(kind, value),
            };
            if kind == GONE || outcome.is_err() {
                return Ok(());
            }
            tokio::task::consume_budget().await;
        }
    }

    async fn receive_data(
        &self,
        stream: &Mutex<impl Conduit>,
        mut size: u64,
    ) -> io::Result<Result<(), Breach>> {
        while size > 0 {
            let take = poll_fn(|cx| {
                let mut stream = stream.lock();
                let data = std::task::ready!(std::pin::Pin::new(&mut *stream).poll_fill_buf(cx))?;
                let count = data.len().min(size.try_into().unwrap_or(usize::MAX));
                let outcome = self.0.lock().receive_data(stream.take_buffered(count));
                std::task::Poll::Ready(io::Result::Ok(outcome.map(|()| count)))
            });
            match take.await? {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(count) => size -= count as u64,
                Err(breach) => return Ok(Err(breach)),
            }
        }
        Ok(Ok(()))
    }
}

impl Drop for Carrier {
    fn drop(&mut self) {
        self.0.lock().cut();
    }
}
