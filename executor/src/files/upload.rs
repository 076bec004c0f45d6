//! Writing a file atomically from a stream of bytes.

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use towline_shared::ApiError;
use towline_shared::api::files::Written;
use towline_shared::units::show_size;

use super::commit_options::CommitOptions;
use super::item::etag;
use super::os_error::OnPath;
use super::path::AbsolutePath;
use super::settings::Settings;
use super::target::Target;
use super::writer::Writer;
use crate::users::User;

/// The bytes of an upload, as they arrive.
pub(crate) struct Content<S> {
    pub(crate) chunks: S,
    /// The size that the sender announced, or 0. Too much is refused before any of it is read.
    pub(crate) declared_size: u64,
}

/// An upload that has arrived whole. Dropping it leaves the target as it was.
pub(crate) struct Received {
    target: Target,
    writer: Writer,
    user: User,
}

pub(crate) struct Committed {
    pub(crate) written: Written,
    pub(crate) etag: String,
}

pub(crate) async fn upload(
    settings: &Settings,
    path: AbsolutePath,
    options: CommitOptions,
    content: Content<impl Stream<Item = Result<Bytes, ApiError>> + Unpin>,
) -> Result<Committed, ApiError> {
    let received = receive(settings, path, options.clone(), content).await?;
    received.commit(options).await
}

/// The first half of [`upload`], for a caller that may learn more options after the content.
/// Those known so far are checked before any of it is read.
pub(crate) async fn receive(
    settings: &Settings,
    path: AbsolutePath,
    options: CommitOptions,
    mut content: Content<impl Stream<Item = Result<Bytes, ApiError>> + Unpin>,
) -> Result<Received, ApiError> {
    let limit = settings.max_upload_size;
    check_size(content.declared_size, limit)?;
    let user = path.user();
    let stage = move || {
        let target = Target::resolve(&path)?;
        let writer = Writer::new(target.stage(&options)?, path.user()).syncing();
        Ok::<_, ApiError>((target, writer))
    };
    let (target, mut writer) = user.spawn_blocking(stage).await??;
    while let Some(chunk) = content.chunks.next().await {
        let chunk = chunk?;
        check_size(writer.size() + chunk.len() as u64, limit)?;
        writer.write(chunk).await.on("write", target.path())?;
    }
    Ok(Received {
        target,
        writer,
        user,
    })
}

impl Received {
    pub(crate) async fn commit(self, options: CommitOptions) -> Result<Committed, ApiError> {
        let Self {
            target,
            writer,
            user,
        } = self;
        let staged = writer.finish().await.on("write", target.path())?;
        let path = target.path().to_string_lossy().into_owned();
        let file = user
            .spawn_blocking(move || target.commit(staged, &options))
            .await??;
        Ok(Committed {
            written: Written {
                success: true,
                path,
                size: file.len(),
            },
            etag: etag(&file),
        })
    }
}

pub(super) fn check_size(size: u64, limit: u64) -> Result<(), ApiError> {
    if size > limit {
        let limit = show_size(limit);
        return Err(ApiError::too_large(format!(
            "the file is over the limit of {limit}"
        )));
    }
    Ok(())
}
