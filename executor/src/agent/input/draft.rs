//! An input that has passed its limits, but of which nothing can be seen on disk yet.

use std::path::{Path, PathBuf};

use towline_shared::ApiError;
use towline_shared::api::agent::SessionId;

use super::limits::Limits;
use super::uploads::{self, Pending};
use super::{Input, Messages, invalid};
use crate::agent::text::Text;
use crate::files::{OnPath, Staged};
use crate::task::spawn_blocking;

/// Dropping it leaves nothing behind. Whatever touches a file blocks.
pub(crate) struct Draft {
    pub(super) prompt: Text,
    pub(super) signer: Option<String>,
    pub(crate) session_id: Option<SessionId>,
    pub(crate) wants_changes: bool,
    /// The conversation so far, as the caller has it.
    pub(in crate::agent) history: Messages,
    pub(super) limits: Limits,
    directory: PathBuf,
    pending: Vec<Pending>,
}

impl Draft {
    pub(super) fn new(limits: Limits, directory: PathBuf) -> Self {
        Self {
            prompt: Text::default(),
            signer: None,
            session_id: None,
            wants_changes: false,
            history: Messages::default(),
            limits,
            directory,
            pending: Vec::new(),
        }
    }

    pub(super) fn directory(&self) -> &Path {
        &self.directory
    }

    pub(super) fn check_prompt(&self) -> Result<(), ApiError> {
        match self.prompt.is_empty() {
            true => Err(invalid("prompt is missing or empty")),
            false => Ok(()),
        }
    }

    pub(super) fn add(&mut self, attachment: Pending) {
        self.pending.push(attachment);
    }

    /// The slow half of saving, which needs no turn yet.
    pub(super) async fn synced(self) -> Result<Self, ApiError> {
        if self.pending.is_empty() {
            return Ok(self);
        }
        spawn_blocking(move || {
            for attachment in &self.pending {
                let file = attachment.file.file();
                file.sync_all().on("write in", &self.directory)?;
            }
            Ok(self)
        })
        .await?
    }

    /// Gives every attachment its name, or none.
    pub(in crate::agent) fn save(self) -> Result<Input, ApiError> {
        let Self {
            prompt,
            signer,
            directory,
            pending,
            ..
        } = self;
        let (attachments, image_paths) = match pending.is_empty() {
            true => Default::default(),
            false => uploads::save_all(&directory, pending).on("save in", &directory)?,
        };
        Ok(Input {
            prompt,
            signer,
            attachments,
            image_paths,
        })
    }
}

pub(super) fn stage(directory: &Path) -> Result<Staged, ApiError> {
    Staged::new(directory, 0o666).on("write in", directory)
}
