//! A bound on the memory that all inputs together hold while they are decoded.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use http_body::Body as _;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Sleep, sleep, timeout};
use towline_shared::units::show_duration;
use towline_shared::{ApiError, body};

/// Permits count kilobytes, since a semaphore hands out only 32 bits' worth at once.
const UNIT: u64 = 1024;

/// An input this small does not queue, so a plain prompt never waits behind a slow upload.
const FREE: u64 = 64 * 1024;

#[derive(Clone)]
pub(super) struct Budget {
    limit: u64,
    room: Arc<Semaphore>,
    /// The silence after which a sender loses its share, since others may be waiting for it.
    patience: Duration,
}

/// A body in memory, and its share of the budget.
pub(in crate::agent) struct Held {
    bytes: Bytes,
    _share: Option<OwnedSemaphorePermit>,
}

impl Budget {
    pub(super) fn new(limit: u64, patience: Duration) -> Self {
        let room = Arc::new(Semaphore::new(units(limit) as usize));
        Self {
            limit,
            room,
            patience,
        }
    }

    pub(super) fn limit(&self) -> u64 {
        self.limit
    }

    pub(super) fn meter<T>(&self, io: T) -> Metered<T> {
        Metered {
            io,
            budget: self.clone(),
            taken: 0,
            waiting: None,
            share: None,
            silence: None,
        }
    }

    /// Reads the body once there is room for it. One of unknown size may need all of the room.
    pub(super) async fn read(&self, mut body: Body) -> Result<Held, ApiError> {
        let mut size = body.size_hint().exact();
        if size.is_none() {
            (body, size) = measure_if_small(body).await?;
        }
        let share = match size.unwrap_or(self.limit) {
            size if size > self.limit => return Err(body::too_large(self.limit)),
            size if size <= FREE => None,
            size => self.room.clone().acquire_many_owned(units(size)).await.ok(),
        };
        let mut bytes = Vec::with_capacity(size.unwrap_or(0) as usize);
        let mut chunks = body.into_data_stream();
        let stalled = |_| body::incomplete(self.stall());
        while let Some(chunk) = timeout(self.patience, chunks.next())
            .await
            .map_err(stalled)?
        {
            let chunk = chunk.map_err(body::incomplete)?;
            if (bytes.len() + chunk.len()) as u64 > self.limit {
                return Err(body::too_large(self.limit));
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(Held {
            bytes: bytes.into(),
            _share: share,
        })
    }

    fn stall(&self) -> io::Error {
        let message = format!("nothing came for {}", show_duration(self.patience));
        io::Error::new(io::ErrorKind::TimedOut, message)
    }
}

/// A WebSocket's connection. A message's size is unknown until it is whole, so reading past [`FREE`]
/// of one waits for all of the room.
pub(in crate::agent) struct Metered<T> {
    io: T,
    budget: Budget,
    taken: u64,
    waiting: Option<BoxFuture<'static, Option<OwnedSemaphorePermit>>>,
    share: Option<OwnedSemaphorePermit>,
    silence: Option<Pin<Box<Sleep>>>,
}

impl<T> Metered<T> {
    /// Leaves a control frame out of the count. It may come in the middle of a message.
    pub(in crate::agent) fn overlook(&mut self, payload: usize) {
        const HEADER: u64 = 6;
        self.taken = self.taken.saturating_sub(HEADER + payload as u64);
        if self.taken <= FREE {
            (self.waiting, self.share) = (None, None);
        }
    }

    /// How long its client may hold it up. Any time will do unless others could be waiting.
    pub(in crate::agent) fn patience(&self) -> Duration {
        match self.taken > FREE {
            true => self.budget.patience,
            false => Duration::MAX,
        }
    }

    /// Hands what was read so far, which was `message`, its share. The next message starts afresh.
    pub(in crate::agent) fn settle(&mut self, message: Bytes) -> Held {
        (self.taken, self.waiting) = (0, None);
        Held {
            bytes: message,
            _share: self.share.take(),
        }
    }

    /// The connection, for input that will not be kept.
    pub(in crate::agent) fn into_inner(self) -> T {
        self.io
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Metered<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.taken > FREE && this.share.is_none() {
            let waiting = this.waiting.get_or_insert_with(|| {
                let all = this
                    .budget
                    .room
                    .clone()
                    .acquire_many_owned(units(this.budget.limit));
                Box::pin(async { all.await.ok() })
            });
            this.share = ready!(waiting.as_mut().poll(cx));
            this.waiting = None;
        }
        let before = buf.filled().len();
        if Pin::new(&mut this.io).poll_read(cx, buf)?.is_pending() {
            if this.share.is_none() {
                return Poll::Pending;
            }
            let patience = this.budget.patience;
            let silence = this
                .silence
                .get_or_insert_with(|| Box::pin(sleep(patience)));
            return silence.as_mut().poll(cx).map(|()| Err(this.budget.stall()));
        }
        this.silence = None;
        this.taken += (buf.filled().len() - before) as u64;
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Metered<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

impl Held {
    pub(in crate::agent) fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// The same body, and its size if it ends within [`FREE`].
async fn measure_if_small(body: Body) -> Result<(Body, Option<u64>), ApiError> {
    let (mut start, mut rest) = (Vec::new(), body.into_data_stream());
    while start.len() as u64 <= FREE {
        let Some(chunk) = rest.next().await else {
            let size = start.len() as u64;
            return Ok((start.into(), Some(size)));
        };
        start.extend_from_slice(&chunk.map_err(body::incomplete)?);
    }
    Ok((
        Body::from_stream(stream::iter([Ok(start.into())]).chain(rest)),
        None,
    ))
}

fn units(bytes: u64) -> u32 {
    bytes.div_ceil(UNIT).try_into().unwrap_or(u32::MAX)
}
