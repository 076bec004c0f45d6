//! A bound on the memory that all inputs together hold while they are decoded.

use std::sync::Arc;

use axum::body::Body;
use futures_util::{StreamExt, stream};
use http_body::Body as _;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use towline_shared::{ApiError, body};

/// Permits count kilobytes, since a semaphore hands out only 32 bits' worth at once.
const UNIT: u64 = 1024;

/// An input this small does not queue, so a plain prompt never waits behind a slow upload.
const FREE: u64 = 64 * 1024;

pub(super) struct Budget {
    limit: u64,
    room: Arc<Semaphore>,
}

/// A body in memory, and its share of the budget.
pub(super) struct Held {
    bytes: Vec<u8>,
    _share: Option<OwnedSemaphorePermit>,
}

impl Budget {
    pub(super) fn new(limit: u64) -> Self {
        let room = Arc::new(Semaphore::new(units(limit) as usize));
        Self { limit, room }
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
        let bytes = body::read(body, self.limit).await?;
        Ok(Held {
            bytes,
            _share: share,
        })
    }
}

impl Held {
    pub(super) fn bytes(&self) -> &[u8] {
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
