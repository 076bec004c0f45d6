//! When executors were last heard from. Notes are written in batches, since a whole fleet comes and
//! goes at once when a frontend restarts, and each transaction costs a sync.

use std::collections::HashMap;

use jiff::Timestamp;
use parking_lot::Mutex;
use sqlx::query;
use towline_shared::InstanceId;

use super::{Pending, Record, Registry, as_stored};

/// The notes in one transaction, which keeps their rows locked.
const BATCH: usize = 256;

/// The notes that the database does not have yet.
#[derive(Default)]
pub(super) struct Unwritten(Mutex<HashMap<InstanceId, LastSeen>>);

#[derive(Clone, PartialEq)]
struct LastSeen {
    time: Timestamp,
    version: String,
}

impl Registry {
    pub(crate) fn note_seen(&self, id: InstanceId, version: &str, time: Timestamp) {
        let time = as_stored(time);
        let mut unwritten = self.last_seen.0.lock();
        if unwritten.get(&id).is_none_or(|known| known.time < time) {
            unwritten.insert(
                id,
                LastSeen {
                    time,
                    version: version.to_owned(),
                },
            );
        }
    }

    pub(crate) fn has_unwritten_last_seen(&self, id: InstanceId) -> bool {
        self.last_seen.0.lock().contains_key(&id)
    }

    /// A failure is logged, and the notes wait for the next time.
    pub(crate) async fn write_last_seen(&self) {
        let mut all: Vec<_> = self.last_seen.0.lock().clone().into_iter().collect();
        // In one order, so that two frontends cannot deadlock.
        all.sort_by_cached_key(|(id, _)| id.to_string());
        for batch in all.chunks(BATCH) {
            if self.write_batch(batch).answered().await.is_err() {
                return;
            }
            let mut unwritten = self.last_seen.0.lock();
            for (id, written) in batch {
                if unwritten.get(id) == Some(written) {
                    unwritten.remove(id);
                }
            }
        }
        self.last_seen.0.lock().shrink_to_fit();
    }

    async fn write_batch(&self, batch: &[(InstanceId, LastSeen)]) -> sqlx::Result<()> {
        let mut transaction = self.pool.begin().await?;
        for (id, LastSeen { time, version }) in batch {
            let update = query(
                "UPDATE instances SET last_seen = $2, executor_version = $3
                 WHERE id = $1 AND (last_seen IS NULL OR last_seen < $2)",
            );
            update
                .bind(id.to_string())
                .bind(time.as_microsecond())
                .bind(version)
                .execute(&mut *transaction)
                .await?;
        }
        transaction.commit().await
    }

    pub(super) fn with_last_seen(&self, mut record: Record) -> Record {
        if let Some(LastSeen { time, version }) = self.last_seen.0.lock().get(&record.instance_id) {
            (record.last_seen, record.executor_version) = (Some(*time), Some(version.clone()));
        }
        record
    }
}
