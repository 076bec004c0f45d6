//! A bound on the memory that all inputs together hold while they are decoded.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Body as _;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use towline_shared::units::show_duration;
use towline_shared::{ApiError, body};

/// Permits count kilobytes, since a semaphore hands out only 32 bits' worth at once.
const UNIT: u64 = 1024;

/// An input this small does not queue, so a plain prompt never waits behind a slow upload.
pub(super) const FREE: u64 = 64 * 1024;

#[derive(Clone)]
pub(super) struct Budget {
    limit: u64,
    room: Arc<Semaphore>,
    /// The silence after which a sender loses its share, since others may be waiting for it.
    pub(super) patience: Duration,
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

    /// Waits for all of the room.
    pub(super) async fn take_all(self) -> Option<OwnedSemaphorePermit> {
        self.room.acquire_many_owned(units(self.limit)).await.ok()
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
        Ok(Held::new(bytes.into(), share))
    }

    pub(super) fn stall(&self) -> io::Error {
        let message = format!("nothing came for {}", show_duration(self.patience));
        io::Error::new(io::ErrorKind::TimedOut, message)
    }
}

impl Held {
    pub(super) fn new(bytes: Bytes, share: Option<OwnedSemaphorePermit>) -> Self {
        Self {
            bytes,
            _share: share,
        }
    }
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
