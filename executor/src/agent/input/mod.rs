//! Taking in one turn's input: every way in goes through the same limits and the same saving.
//!
//! A request becomes a [`Draft`], whose attachments are staged where no one can see them. Saving it
//! gives them their names, all or none, and makes it an [`Input`].

mod budget;
mod canonical;
mod draft;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod json;
mod limits;
mod name;
pub(crate) mod signature;
mod streamed;
mod uploads;

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::task::spawn_blocking;
use towline_shared::api::agent::Attachment;
use towline_shared::units::{parse_duration, parse_size};
use towline_shared::{ApiError, Reason};

pub(crate) use budget::{Budget, FREE, Held};
pub(crate) use draft::Draft;
pub(crate) use limits::Kind;
use limits::Limits;
pub(crate) use streamed::StreamedDraft;
pub(super) use uploads::remove_all;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(super) struct Settings {
    /// The largest input as it is sent, and the most that is held in memory for all inputs at once
    #[arg(long, default_value = towline_shared::limits::MAX_INPUT_SIZE, value_parser = parse_size, value_name = "SIZE")]
    max_input_size: u64,
    /// How long an input that is held in memory may send nothing before it is refused
    #[arg(long, default_value = "60s", value_parser = parse_duration, value_name = "TIME")]
    input_idle_timeout: Duration,
    /// How long attachments are kept [default: for good]
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    upload_ttl: Option<Duration>,
    #[command(flatten)]
    limits: Limits,
}

pub(crate) struct Intake {
    defaults: Limits,
    pub(crate) budget: Budget,
    host_file: PathBuf,
    uploads: PathBuf,
    pub(super) upload_ttl: Option<Duration>,
}

/// What the agent is given.
pub(super) struct Input {
    pub(super) prompt: String,
    /// The key that signed all of it.
    pub(super) signer: Option<String>,
    pub(super) attachments: Vec<Attachment>,
    /// The paths of those attachments that are images.
    pub(super) image_paths: Vec<PathBuf>,
}

impl Intake {
    pub(super) fn new(settings: Settings, workspace: &Path) -> Self {
        Self {
            defaults: settings.limits,
            budget: Budget::new(settings.max_input_size, settings.input_idle_timeout),
            host_file: workspace.join(".co/host.yaml"),
            uploads: workspace.join(".co/uploads"),
            upload_ttl: settings.upload_ttl,
        }
    }

    /// The limits as `.co/host.yaml` has them now.
    pub(super) async fn limits(&self) -> Result<Limits, ApiError> {
        let (defaults, host_file) = (self.defaults, self.host_file.clone());
        spawn_blocking(move || defaults.with_host_file(&host_file)).await?
    }

    /// Begins an input whose parts arrive one by one.
    pub(crate) async fn begin_streamed(&self) -> Result<StreamedDraft, ApiError> {
        let draft = Draft::new(self.limits().await?, self.uploads.clone());
        Ok(StreamedDraft::new(draft))
    }

    pub(crate) async fn read_json(&self, json: Held) -> Result<Draft, ApiError> {
        let (defaults, host_file, uploads) =
            (self.defaults, self.host_file.clone(), self.uploads.clone());
        let read = move || {
            let draft = Draft::new(defaults.with_host_file(&host_file)?, uploads);
            let draft = json::read(json.bytes(), draft)?;
            drop(json);
            draft.synced()
        };
        spawn_blocking(read).await?
    }

    pub(super) async fn remove_old_uploads(&self, ttl: Duration, in_use: Vec<PathBuf>) {
        let directory = self.uploads.clone();
        // There is no such folder before the first attachment.
        let _ = spawn_blocking(move || uploads::remove_old(&directory, ttl, &in_use)).await;
    }
}

fn invalid(message: impl Into<String>) -> ApiError {
    ApiError::new(Reason::InvalidInput, message)
}
