//! An input that has passed its limits, but of which nothing can be seen on disk yet.

use std::io::Write;
use std::path::PathBuf;

use tokio::task::spawn_blocking;
use towline_shared::ApiError;

use super::Input;
use super::limits::{Kind, Limits};
use super::name::SafeName;
use super::uploads::{self, Pending};
use crate::files::{OnPath, Staged};

/// Dropping it leaves nothing behind.
pub(in crate::agent) struct Draft {
    pub(super) prompt: String,
    pub(in crate::agent) session_id: Option<String>,
    pub(super) limits: Limits,
    directory: PathBuf,
    pending: Vec<Pending>,
}

impl Draft {
    pub(super) fn new(limits: Limits, directory: PathBuf) -> Self {
        Self {
            prompt: String::new(),
            session_id: None,
            limits,
            directory,
            pending: Vec::new(),
        }
    }

    /// Stages an attachment that is in memory. Blocks.
    pub(super) fn attach(
        &mut self,
        kind: Kind,
        name: SafeName,
        mime_type: Option<String>,
        content: &[u8],
    ) -> Result<(), ApiError> {
        self.limits
            .check_size(kind, &name.to_string(), content.len() as u64)?;
        let file = Staged::new(&self.directory, 0o666).on("write in", &self.directory)?;
        file.file()
            .write_all(content)
            .on("write in", &self.directory)?;
        self.pending.push(Pending {
            name,
            mime_type,
            file,
        });
        Ok(())
    }

    /// Saves every attachment, or none.
    pub(in crate::agent) async fn save(self) -> Result<Input, ApiError> {
        let Self {
            prompt,
            directory,
            pending,
            ..
        } = self;
        let mut attachments = Vec::new();
        if !pending.is_empty() {
            let save = move || uploads::save_all(&directory, pending).on("save in", &directory);
            attachments = spawn_blocking(save).await??;
        }
        Ok(Input {
            prompt,
            attachments,
        })
    }
}
