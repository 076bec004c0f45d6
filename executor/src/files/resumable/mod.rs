//! Resumable uploads: one request at a time for each, and their expiry.

pub(super) mod metadata;
mod store;

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;
use towline_shared::{ApiError, Reason};
use uuid::Uuid;

use super::os_error::OnPath;
use super::settings::Settings;
use super::upload::{Content, check_size};
use super::writer::Writer;
use crate::task::{self, spawn_blocking};
use store::Store;
pub(crate) use store::{Progress, not_found};

pub(crate) struct ResumableUploads {
    store: Store,
    max_size: u64,
    busy: Mutex<HashMap<Uuid, Claim>>,
}

/// The lock of an upload that a request is working on, and the way to ask that request to stop.
type Claim = (Weak<tokio::sync::Mutex<()>>, CancellationToken);

impl ResumableUploads {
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

    pub(crate) fn max_size(&self) -> u64 {
        self.max_size
    }

    /// `metadata` names the path and the options: see [`metadata`].
    pub(crate) async fn create(
        self: &Arc<Self>,
        length: u64,
        metadata: String,
        user: Option<String>,
    ) -> Result<(Uuid, Progress), ApiError> {
        check_size(length, self.max_size)?;
        let create = move |store: &Store| {
            let id = store.create(length, metadata, user)?;
            Ok((id, store.settle(id)?))
        };
        self.on_disk(create).await
    }

    pub(crate) async fn progress(self: Arc<Self>, id: Uuid) -> Result<Progress, ApiError> {
        self.exclusively(id, move |store| store.settle(id)).await
    }

    /// Keeps whatever arrives, even if the content then breaks off. Commits an upload that is whole.
    pub(crate) async fn append(
        self: Arc<Self>,
        id: Uuid,
        offset: u64,
        content: Content<impl Stream<Item = Result<Bytes, ApiError>> + Send + Unpin + 'static>,
    ) -> Result<Progress, ApiError> {
        // In a task of its own, so that the lock outlasts the last write even if the caller leaves.
        let work = async move {
            let (_only_one, superseded) = self.take_over(id).await;
            self.write(id, offset, content, &superseded).await
        };
        task::spawn(work).await?
    }

    pub(crate) async fn remove(self: Arc<Self>, id: Uuid) -> Result<(), ApiError> {
        self.exclusively(id, move |store| store.remove(id)).await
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
                let _ = self.clone().remove(id).await;
            }
        }
    }

    /// Runs `work` with the upload locked, and to its end even if the caller leaves.
    async fn exclusively<T: Send + 'static>(
        self: Arc<Self>,
        id: Uuid,
        work: impl FnOnce(&Store) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let locked = async move {
            let _only_one = self.take_over(id).await;
            self.on_disk(work).await
        };
        task::spawn(locked).await?
    }

    /// The request before is told to stop. It is most likely on a connection that has died.
    async fn take_over(&self, id: Uuid) -> (OwnedMutexGuard<()>, CancellationToken) {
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

    async fn write(
        self: &Arc<Self>,
        id: Uuid,
        offset: u64,
        mut content: Content<impl Stream<Item = Result<Bytes, ApiError>> + Unpin>,
        superseded: &CancellationToken,
    ) -> Result<Progress, ApiError> {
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
        if content.declared_size > room {
            return Err(too_long());
        }
        if room == 0 {
            return Ok(upload);
        }
        let (part, user) = self.on_disk(move |store| store.open(id)).await?;
        let mut writer = Writer::after(part, user, offset);
        let mut written = Ok(());
        let received = loop {
            match superseded.run_until_cancelled(content.chunks.next()).await {
                None => break Err(conflict("another request took the upload over".to_owned())),
                Some(None) => break Ok(()),
                Some(Some(Err(error))) => break Err(error),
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
                .is_err_and(|error| error.reason() == Reason::TooLarge);
            if synced.is_err() || is_too_long {
                store.roll_back(id, offset);
            }
            synced.on("write in", &store.directory)?;
            received.and_then(|()| store.settle(id))
        })
        .await
    }

    async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Store) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let uploads = self.clone();
        spawn_blocking(move || work(&uploads.store)).await?
    }
}
