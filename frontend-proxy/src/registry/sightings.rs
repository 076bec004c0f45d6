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
pub(super) struct Sightings(Mutex<HashMap<InstanceId, Sighting>>);

#[derive(Clone, PartialEq)]
struct Sighting {
    time: Timestamp,
    version: String,
}

impl Registry {
    pub(crate) fn note_seen(&self, id: InstanceId, version: &str, time: Timestamp) {
        let time = as_stored(time);
        let mut sightings = self.sightings.0.lock();
        if sightings.get(&id).is_none_or(|known| known.time < time) {
            sightings.insert(
                id,
                Sighting {
                    time,
                    version: version.to_owned(),
                },
            );
        }
    }

    pub(crate) fn has_unwritten_sighting(&self, id: InstanceId) -> bool {
        self.sightings.0.lock().contains_key(&id)
    }

    /// A failure is logged, and the notes wait for the next time.
    pub(crate) async fn write_sightings(&self) {
        let mut all: Vec<_> = self.sightings.0.lock().clone().into_iter().collect();
        // In one order, so that two frontends cannot deadlock.
        all.sort_by_cached_key(|(id, _)| id.to_string());
        for batch in all.chunks(BATCH) {
            if self.write_batch(batch).answered().await.is_err() {
                return;
            }
            let mut sightings = self.sightings.0.lock();
            for (id, written) in batch {
                if sightings.get(id) == Some(written) {
                    sightings.remove(id);
                }
            }
        }
        self.sightings.0.lock().shrink_to_fit();
    }

    async fn write_batch(&self, batch: &[(InstanceId, Sighting)]) -> sqlx::Result<()> {
        let mut transaction = self.pool.begin().await?;
        for (id, Sighting { time, version }) in batch {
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

    pub(super) fn with_sighting(&self, mut record: Record) -> Record {
        if let Some(Sighting { time, version }) = self.sightings.0.lock().get(&record.instance_id) {
            (record.last_seen, record.executor_version) = (Some(*time), Some(version.clone()));
        }
        record
    }
}
