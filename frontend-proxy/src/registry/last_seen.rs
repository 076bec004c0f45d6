//! When executors were last heard from, and last used. Notes are written in batches, since a whole fleet comes and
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
    activity: Option<Timestamp>,
}

impl Registry {
    pub(crate) fn note_seen(
        &self,
        id: InstanceId,
        version: &str,
        time: Timestamp,
        activity: Option<Timestamp>,
    ) {
        let (time, mut unwritten) = (as_stored(time), self.last_seen.0.lock());
        let note = unwritten.entry(id).or_insert_with(|| LastSeen {
            time,
            version: version.to_owned(),
            activity: None,
        });
        if note.time < time {
            (note.time, note.version) = (time, version.to_owned());
        }
        note.activity = note.activity.max(activity.map(as_stored));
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
        for (id, note) in batch {
            let update = query(
                "UPDATE instances SET last_seen = $2, executor_version = $3
                 WHERE id = $1 AND (last_seen IS NULL OR last_seen < $2)",
            );
            update
                .bind(id.to_string())
                .bind(note.time.as_microsecond())
                .bind(&note.version)
                .execute(&mut *transaction)
                .await?;
            if let Some(activity) = note.activity {
                let update = query(
                    "UPDATE instances SET last_activity = $2 WHERE id = $1 AND COALESCE(last_activity, 0) < $2",
                );
                let update = update.bind(id.to_string()).bind(activity.as_microsecond());
                update.execute(&mut *transaction).await?;
            }
        }
        transaction.commit().await
    }

    pub(super) fn with_last_seen(&self, mut record: Record) -> Record {
        if let Some(note) = self.last_seen.0.lock().get(&record.instance_id) {
            record.last_seen = Some(note.time);
            record.executor_version = Some(note.version.clone());
            record.last_activity = record.last_activity.max(note.activity);
        }
        record
    }
}
