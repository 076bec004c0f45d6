//! An input whose parts arrive one by one. Attachments go to the disk as they come.

use std::pin::pin;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use towline_shared::ApiError;
use towline_shared::api::agent::SessionId;

use super::draft::{self, Draft};
use super::limits::Kind;
use super::name::SafeName;
use super::uploads::Pending;
use crate::agent::text::Text;
use crate::files::{OnPath, Writer};
use crate::users::User;

pub(crate) struct StreamedDraft {
    draft: Draft,
    files: usize,
    images: usize,
}

impl StreamedDraft {
    pub(super) fn new(draft: Draft) -> Self {
        Self {
            draft,
            files: 0,
            images: 0,
        }
    }

    /// An empty `file_name` with no content is passed over: a browser sends that when no file was
    /// chosen.
    pub(crate) async fn attach(
        &mut self,
        kind: Kind,
        file_name: Option<String>,
        mime_type: Option<String>,
        content: impl Stream<Item = Result<Bytes, ApiError>>,
    ) -> Result<(), ApiError> {
        let (draft, mut content) = (&mut self.draft, pin!(content));
        let count = match kind {
            Kind::File => &mut self.files,
            Kind::Image => &mut self.images,
        };
        // Those past the limit are only counted, so that the refusal is the same as for JSON.
        if draft.limits.check_count(kind, *count + 1).is_err() {
            *count += 1;
            return skip(content).await.map(drop);
        }
        let name = SafeName::new(file_name.as_deref().unwrap_or_default());
        let directory = draft.directory().to_owned();
        let staged = User::default().spawn_blocking(move || draft::stage(&directory));
        let mut writer = Writer::new(staged.await??, User::default());
        while let Some(chunk) = content.try_next().await? {
            let size = writer.size() + chunk.len() as u64;
            if size > draft.limits.max_size(kind) {
                let size = size + skip(content).await?;
                return draft.limits.check_size(kind, &name.to_string(), size);
            }
            writer
                .write(chunk)
                .await
                .on("write in", draft.directory())?;
        }
        if file_name.as_deref() == Some("") && writer.size() == 0 {
            return Ok(());
        }
        let file = writer.finish().await.on("write in", draft.directory())?;
        draft.add(Pending {
            kind,
            name,
            mime_type,
            file,
        });
        *count += 1;
        Ok(())
    }

    pub(crate) async fn finish(
        self,
        prompt: Text,
        session_id: Option<SessionId>,
    ) -> Result<Draft, ApiError> {
        let mut draft = self.draft;
        (draft.prompt, draft.session_id) = (prompt, session_id);
        draft.limits.check_count(Kind::File, self.files)?;
        draft.limits.check_count(Kind::Image, self.images)?;
        draft.check_prompt()?;
        draft.synced().await
    }
}

/// Reads to the end, and counts the bytes.
async fn skip(
    mut content: impl Stream<Item = Result<Bytes, ApiError>> + Unpin,
) -> Result<u64, ApiError> {
    let mut size = 0;
    while let Some(chunk) = content.try_next().await? {
        size += chunk.len() as u64;
    }
    Ok(size)
}
