//! A body or a message of JSON while it arrives.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::time::timeout;
use towline_shared::units::show_duration;
use towline_shared::{ApiError, body};

use super::cannot_hold;
use crate::agent::text::Rope;
use crate::memory::Spool;

pub(crate) struct Incoming {
    spool: Spool,
    limit: u64,
    /// The silence after which a sender loses what it has sent.
    idle_timeout: Duration,
}

impl Incoming {
    pub(super) fn new(limit: u64, idle_timeout: Duration) -> Self {
        Self {
            spool: Spool::new(),
            limit,
            idle_timeout,
        }
    }

    pub(crate) fn at_most(mut self, limit: u64) -> Self {
        self.limit = limit;
        self
    }

    pub(crate) fn len(&self) -> u64 {
        self.spool.len()
    }

    /// Refuses `more` bytes before they come.
    pub(crate) fn expect(&self, more: u64) -> Result<(), ApiError> {
        match self.len().saturating_add(more) > self.limit {
            true => Err(body::too_large(self.limit)),
            false => Ok(()),
        }
    }

    /// Waits for the sender, but not for ever.
    pub(crate) async fn in_time<T>(&self, next: impl Future<Output = T>) -> Result<T, ApiError> {
        timeout(self.idle_timeout, next).await.map_err(|_| {
            let silence = show_duration(self.idle_timeout);
            body::incomplete(format_args!("nothing came for {silence}"))
        })
    }

    pub(crate) async fn push(&mut self, chunk: Bytes) -> Result<(), ApiError> {
        self.expect(chunk.len() as u64)?;
        self.spool.push(chunk).await.map_err(cannot_hold)
    }

    pub(crate) fn finish(self) -> Rope {
        self.spool.finish().into()
    }

    /// A whole body, which has at least `declared` bytes.
    pub(crate) async fn read(
        mut self,
        declared: u64,
        mut chunks: impl Stream<Item = Result<Bytes, ApiError>> + Unpin,
    ) -> Result<Rope, ApiError> {
        self.expect(declared)?;
        while let Some(chunk) = self.in_time(chunks.next()).await? {
            self.push(chunk?).await?;
        }
        Ok(self.finish())
    }
}
