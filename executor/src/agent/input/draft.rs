//! An input that has passed its limits, but of which nothing can be seen on disk yet.

use std::io::Write;
use std::path::{Path, PathBuf};

use towline_shared::ApiError;
use towline_shared::api::agent::{Message, SessionId};

use super::limits::{Kind, Limits};
use super::name::SafeName;
use super::uploads::{self, Pending};
use super::{Input, invalid};
use crate::files::{OnPath, Staged};

/// Dropping it leaves nothing behind. Whatever touches a file blocks.
pub(crate) struct Draft {
    pub(super) prompt: String,
    pub(super) signer: Option<String>,
    pub(crate) session_id: Option<SessionId>,
    /// The conversation so far, as the caller has it.
    pub(in crate::agent) history: Vec<Message>,
    pub(super) limits: Limits,
    directory: PathBuf,
    pending: Vec<Pending>,
}

impl Draft {
    pub(super) fn new(limits: Limits, directory: PathBuf) -> Self {
        Self {
            prompt: String::new(),
            signer: None,
            session_id: None,
            history: Vec::new(),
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

    /// Stages an attachment that is in memory.
    pub(super) fn attach(
        &mut self,
        kind: Kind,
        name: SafeName,
        mime_type: Option<String>,
        content: &[u8],
    ) -> Result<(), ApiError> {
        self.limits
            .check_size(kind, &name.to_string(), content.len() as u64)?;
        let file = stage(&self.directory)?;
        file.file()
            .write_all(content)
            .on("write in", &self.directory)?;
        self.add(Pending {
            kind,
            name,
            mime_type,
            file,
        });
        Ok(())
    }

    pub(super) fn add(&mut self, attachment: Pending) {
        self.pending.push(attachment);
    }

    /// The slow half of saving, which needs no turn yet.
    pub(super) fn synced(self) -> Result<Self, ApiError> {
        for attachment in &self.pending {
            attachment
                .file
                .file()
                .sync_all()
                .on("write in", &self.directory)?;
        }
        Ok(self)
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
