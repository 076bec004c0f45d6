//! A bound on the memory that all inputs together hold while they are decoded.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use towline_shared::units::show_duration;
use towline_shared::{ApiError, body};

/// Permits count kilobytes, since a semaphore hands out only 32 bits' worth at once.
const UNIT: u64 = 1024;

/// An input this small does not queue, so a plain prompt never waits behind a slow upload.
pub(crate) const FREE: u64 = 64 * 1024;

#[derive(Clone)]
pub(crate) struct Budget {
    limit: u64,
    room: Arc<Semaphore>,
    /// The silence after which a sender loses its share, since others may be waiting for it.
    pub(crate) idle_timeout: Duration,
}

/// A body in memory, and its share of the budget.
pub(crate) struct Held {
    bytes: Bytes,
    _share: Option<OwnedSemaphorePermit>,
}

impl Budget {
    pub(super) fn new(limit: u64, idle_timeout: Duration) -> Self {
        let room = Arc::new(Semaphore::new(units(limit) as usize));
        Self {
            limit,
            room,
            idle_timeout,
        }
    }

    pub(crate) fn limit(&self) -> u64 {
        self.limit
    }

    /// Waits for all of the room.
    pub(crate) async fn take_all(self) -> Option<OwnedSemaphorePermit> {
        self.room.acquire_many_owned(units(self.limit)).await.ok()
    }

    /// Reads the body once there is room for it. One of unknown size may need all of the room.
    pub(crate) async fn read(
        &self,
        mut size: Option<u64>,
        chunks: impl Stream<Item = Result<Bytes, ApiError>> + Unpin,
    ) -> Result<Held, ApiError> {
        let (mut start, mut rest) = (Vec::new(), chunks.fuse());
        // A body that ends within `FREE` has a known size after all.
        while size.is_none() && start.len() as u64 <= FREE {
            match rest.next().await {
                Some(chunk) => start.extend_from_slice(&chunk?),
                None => size = Some(start.len() as u64),
            }
        }
        let share = match size.unwrap_or(self.limit) {
            size if size > self.limit => return Err(body::too_large(self.limit)),
            size if size <= FREE => None,
            size => self.room.clone().acquire_many_owned(units(size)).await.ok(),
        };
        let mut bytes = Vec::with_capacity(size.unwrap_or(0) as usize);
        let mut chunks = stream::iter([Ok(Bytes::from(start))]).chain(rest);
        let stalled = |_| body::incomplete(self.stall());
        while let Some(chunk) = timeout(self.idle_timeout, chunks.next())
            .await
            .map_err(stalled)?
        {
            let chunk = chunk?;
            if (bytes.len() + chunk.len()) as u64 > self.limit {
                return Err(body::too_large(self.limit));
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(Held::new(bytes.into(), share))
    }

    pub(crate) fn stall(&self) -> io::Error {
        let message = format!("nothing came for {}", show_duration(self.idle_timeout));
        io::Error::new(io::ErrorKind::TimedOut, message)
    }
}

impl Held {
    pub(crate) fn new(bytes: Bytes, share: Option<OwnedSemaphorePermit>) -> Self {
        Self {
            bytes,
            _share: share,
        }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

fn units(bytes: u64) -> u32 {
    bytes.div_ceil(UNIT).try_into().unwrap_or(u32::MAX)
}
