//! Callers' writes queue here and not in the pool, where an executor's handshake would stand behind
//! all of them.

use std::sync::Arc;

use sqlx::AnyPool;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;
use towline_shared::ApiError;

use super::{Registry, unavailable};

/// The connections that those writes leave to other work, if the pool has more.
const SPARE: u32 = 2;

#[derive(Clone)]
pub(super) struct Turns(Arc<Semaphore>);

impl Turns {
    pub(super) fn at(pool: &AnyPool) -> Self {
        let turns = pool.options().get_max_connections().saturating_sub(SPARE);
        Self(Arc::new(Semaphore::new(turns.max(1) as usize)))
    }
}

impl Registry {
    /// To be held for the length of a write. It is waited for as long as a connection is.
    pub(super) async fn turn(&self) -> Result<SemaphorePermit<'_>, ApiError> {
        let wait = self.pool.options().get_acquire_timeout();
        match timeout(wait, self.turns.0.acquire()).await {
            Ok(Ok(turn)) => Ok(turn),
            _ => Err(unavailable(sqlx::Error::PoolTimedOut)),
        }
    }
}
