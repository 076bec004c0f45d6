//! Work on resumable uploads: one request at a time for each, and their expiry.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::body::Body;
use futures_util::StreamExt;
use http::StatusCode;
use http_body::Body as _;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use towline_shared::{ApiError, Reason, body};
use uuid::Uuid;

use super::store::{Store, Upload};
use crate::files::{OnPath, Settings, Writer};

pub(crate) struct Uploads {
    store: Store,
    pub(super) max_size: u64,
    busy: Mutex<HashMap<Uuid, Claim>>,
}

/// The lock of an upload that a request is working on, and the way to ask that request to stop.
type Claim = (Weak<tokio::sync::Mutex<()>>, CancellationToken);

impl Uploads {
    pub(crate) fn new(settings: &Settings, directory: PathBuf) -> Self {
        Self {
            store: Store {
                directory,
                lifetime: settings.resumable_ttl,
            },
            max_size: settings.max_resumable_size,
            busy: Mutex::default(),
        }
    }

    pub(crate) async fn expire(self: &Arc<Self>) -> Infallible {
        loop {
            tokio::time::sleep(
                (self.store.lifetime / 2)
                    .clamp(Duration::from_millis(100), Duration::from_secs(600)),
            )
            .await;
            for id in self
                .on_disk(|store| Ok(store.expired()))
                .await
                .unwrap_or_default()
            {
                let _only_one = self.take_over(id).await;
                let _ = self.on_disk(move |store| store.remove(id)).await;
            }
        }
    }

    /// The request before is told to stop. It is most likely on a connection that has died.
    pub(super) async fn take_over(&self, id: Uuid) -> (OwnedMutexGuard<()>, CancellationToken) {
        let superseded = CancellationToken::new();
        let lock = {
            let mut busy = self.busy.lock();
            busy.retain(|_, (lock, _)| lock.strong_count() > 0);
            let before = busy.get(&id).inspect(|(_, before)| before.cancel());
            let lock = before
                .and_then(|(lock, _)| lock.upgrade())
                .unwrap_or_default();
            busy.insert(id, (Arc::downgrade(&lock), superseded.clone()));
            lock
        };
        (lock.lock_owned().await, superseded)
    }

    /// Keeps whatever arrives, even if the body then breaks off.
    pub(super) async fn append(
        self: &Arc<Self>,
        id: Uuid,
        offset: u64,
        body: Body,
        superseded: &CancellationToken,
    ) -> Result<Upload, ApiError> {
        let upload = self.on_disk(move |store| store.settle(id)).await?;
        let conflict = |message| ApiError::new(Reason::OffsetMismatch, message);
        if offset != upload.offset {
            return Err(conflict(format!(
                "the upload is at offset {}, not {offset}",
                upload.offset
            )));
        }
        let room = upload.length - upload.offset;
        let too_long = || {
            ApiError::too_large(format!(
                "the body goes past the upload's length of {} bytes",
                upload.length
            ))
        };
        if body.size_hint().lower() > room {
            return Err(too_long());
        }
        if room == 0 {
            return Ok(upload);
        }
        let mut writer = Writer::after(self.on_disk(move |store| store.open(id)).await?, offset);
        let mut chunks = body.into_data_stream();
        let mut written = Ok(());
        let received = loop {
            match superseded.run_until_cancelled(chunks.next()).await {
                None => break Err(conflict("another request took the upload over".to_owned())),
                Some(None) => break Ok(()),
                Some(Some(Err(cause))) => break Err(body::incomplete(cause)),
                Some(Some(Ok(chunk))) if writer.size() + chunk.len() as u64 > upload.length => {
                    break Err(too_long());
                }
                Some(Some(Ok(chunk))) => {
                    if let Err(error) = writer.write(chunk).await {
                        written = Err(error);
                        break Ok(());
                    }
                }
            }
        };
        let part = written.and(writer.finish().await);
        self.on_disk(move |store| {
            // On a network file system, a write too can be what reports an earlier one as lost.
            let synced = part.and_then(|part| part.file().sync_all());
            // A body that is too long is not this file's, so none of it may be committed later.
            let is_too_long = received
                .as_ref()
                .is_err_and(|error| error.status() == StatusCode::PAYLOAD_TOO_LARGE);
            if synced.is_err() || is_too_long {
                store.roll_back(id, offset);
            }
            synced.on("write in", &store.directory)?;
            received.and_then(|()| store.settle(id))
        })
        .await
    }

    pub(super) async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Store) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let uploads = self.clone();
        spawn_blocking(move || work(&uploads.store)).await?
    }
}
