//! Taking in one turn's input: every way in goes through the same limits and the same saving.
//!
//! A request becomes a [`Draft`], whose attachments are staged where no one can see them. Saving it
//! gives them their names, all or none, and makes it an [`Input`].

mod budget;
mod draft;
mod json;
mod limits;
mod name;
mod uploads;

use std::fmt::Write;
use std::path::{Path, PathBuf};

use axum::body::Body;
use serde::Serialize;
use tokio::task::spawn_blocking;
use towline_shared::ApiError;
use towline_shared::units::parse_size;

use budget::Budget;
use draft::Draft;
use limits::Limits;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(super) struct Settings {
    /// The largest input as it is sent, and the most that is held in memory for all inputs at once
    #[arg(long, default_value = towline_shared::limits::MAX_INPUT_SIZE, value_parser = parse_size, value_name = "SIZE")]
    max_input_size: u64,
    #[command(flatten)]
    limits: Limits,
}

pub(super) struct Intake {
    defaults: Limits,
    budget: Budget,
    host_file: PathBuf,
    uploads: PathBuf,
}

/// What the agent is given.
pub(super) struct Input {
    pub(super) prompt: String,
    pub(super) attachments: Vec<Attachment>,
}

/// A saved file or image.
#[derive(Debug, Serialize)]
pub(super) struct Attachment {
    name: String,
    path: PathBuf,
    size: u64,
    mime_type: String,
}

impl Intake {
    pub(super) fn new(settings: Settings, workspace: &Path) -> Self {
        Self {
            defaults: settings.limits,
            budget: Budget::new(settings.max_input_size),
            host_file: workspace.join(".co/host.yaml"),
            uploads: workspace.join(".co/uploads"),
        }
    }

    /// The limits as `.co/host.yaml` has them now.
    pub(super) async fn limits(&self) -> Result<Limits, ApiError> {
        let (defaults, host_file) = (self.defaults, self.host_file.clone());
        spawn_blocking(move || defaults.with_host_file(&host_file)).await?
    }

    pub(super) async fn read_json(&self, body: Body) -> Result<Draft, ApiError> {
        let body = self.budget.read(body).await?;
        let draft = Draft::new(self.limits().await?, self.uploads.clone());
        spawn_blocking(move || json::read(body.bytes(), draft)).await?
    }
}

impl Input {
    /// The prompt, and then the saved files' paths, one to a line.
    pub(super) fn as_text(&self) -> String {
        let mut text = self.prompt.clone();
        if !self.attachments.is_empty() {
            text.push_str("\n\nAttached files:\n");
        }
        for attachment in &self.attachments {
            let _ = writeln!(text, "{}", attachment.path.display());
        }
        text
    }
}

fn invalid(message: impl Into<String>) -> ApiError {
    ApiError::bad_request("invalid_input", message)
}
