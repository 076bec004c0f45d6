//! An input as `multipart/form-data`. Attachments go to the disk as they arrive.

use tokio::task::spawn_blocking;
use towline_shared::ApiError;
use towline_shared::limits::MB;

use super::draft::{self, Draft};
use super::invalid;
use super::limits::Kind;
use super::name::SafeName;
use super::uploads::Pending;
use crate::files::{OnPath, Writer};
use crate::multipart::{Form, Part};

/// A form's text is held in memory outside the budget.
const MAX_TEXT: u64 = 16 * MB;

pub(super) async fn read(mut form: Form, mut draft: Draft) -> Result<Draft, ApiError> {
    let (mut files, mut images) = (0, 0);
    while let Some(part) = form.next().await? {
        let (kind, count) = match part.name() {
            "file" | "files" => (Kind::File, &mut files),
            "image" | "images" => (Kind::Image, &mut images),
            "prompt" => {
                draft.prompt = part.text(MAX_TEXT).await?;
                continue;
            }
            "session_id" => {
                let id = Some(part.text(MAX_TEXT).await?).filter(|id| !id.is_empty());
                let id = id.map(TryInto::try_into).transpose();
                draft.session_id = id.map_err(|cause| invalid(format!("session_id: {cause}")))?;
                continue;
            }
            // Skipping these would pass a signature unchecked, or start a session other than the one meant.
            name @ ("from" | "signature" | "session") => {
                return Err(invalid(format!(
                    "the field {name} needs JSON; a form has prompt, session_id and file"
                )));
            }
            // Skipping it could lose an attachment without a word.
            name if part.file_name().is_some() => {
                return Err(invalid(format!(
                    "the field {name:?} holds a file; name that field file"
                )));
            }
            _ => {
                part.skip().await?;
                continue;
            }
        };
        // Parts past the limit are only counted, so that the refusal is the same as for JSON.
        if draft.limits.check_count(kind, *count + 1).is_err() {
            part.skip().await?;
            *count += 1;
        } else if let Some(attachment) = receive(part, kind, &draft).await? {
            draft.add(attachment);
            *count += 1;
        }
    }
    draft.limits.check_count(Kind::File, files)?;
    draft.limits.check_count(Kind::Image, images)?;
    draft.check_prompt()?;
    Ok(draft)
}

/// `None` for what a browser sends when no file was chosen.
async fn receive(mut part: Part, kind: Kind, draft: &Draft) -> Result<Option<Pending>, ApiError> {
    let is_unnamed = part.file_name() == Some("");
    let (name, mime_type) = (
        SafeName::new(part.file_name().unwrap_or_default()),
        part.mime_type(),
    );
    let directory = draft.directory().to_owned();
    let mut writer = Writer::new(spawn_blocking(move || draft::stage(&directory)).await??);
    while let Some(chunk) = part.chunk().await? {
        let size = writer.size() + chunk.len() as u64;
        if size > draft.limits.max_size(kind) {
            let size = size + part.skip().await?;
            return draft
                .limits
                .check_size(kind, &name.to_string(), size)
                .map(|()| None);
        }
        writer
            .write(chunk)
            .await
            .on("write in", draft.directory())?;
    }
    if is_unnamed && writer.size() == 0 {
        return Ok(None);
    }
    let file = writer.finish().await.on("write in", draft.directory())?;
    Ok(Some(Pending {
        kind,
        name,
        mime_type,
        file,
    }))
}
