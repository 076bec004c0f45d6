//! Taking in one turn's input: every way in goes through the same limits and the same saving.
//!
//! A request becomes a [`Draft`], whose attachments are staged where no one can see them. Saving it
//! gives them their names, all or none, and makes it an [`Input`].

mod canonical;
mod draft;
mod encoded;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod incoming;
mod json;
mod limits;
mod name;
pub(crate) mod signature;
mod streamed;
mod uploads;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::Semaphore;
use towline_shared::api::agent::Attachment;
use towline_shared::units::{parse_duration, parse_size};
use towline_shared::{ApiError, Reason};

pub(crate) use draft::Draft;
pub(crate) use incoming::Incoming;
pub(crate) use limits::Kind;
use limits::Limits;
pub(crate) use streamed::StreamedDraft;
pub(super) use uploads::remove_all;

use super::text::{Document, Rope, Text};
use crate::memory::{Spool, Spooled};
use crate::users::User;

/// The large inputs that are parsed at once. Each takes a few megabytes, a core and a disk thread.
const MAX_PARSING: usize = 3;

/// An input this small does not queue, so a plain prompt never waits behind large uploads.
const SMALL: u64 = 64 * 1024;

static PARSING: Semaphore = Semaphore::const_new(MAX_PARSING);

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(super) struct Settings {
    /// The largest input as it is sent
    #[arg(long, default_value = towline_shared::limits::MAX_INPUT_SIZE, value_parser = parse_size, value_name = "SIZE")]
    max_input_size: u64,
    /// How long a JSON input that has begun may send nothing before it is refused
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
    pub(crate) max_size: u64,
    idle_timeout: Duration,
    host_file: PathBuf,
    pub(super) uploads: PathBuf,
    pub(super) upload_ttl: Option<Duration>,
}

/// What the agent is given.
pub(super) struct Input {
    pub(super) prompt: Text,
    /// The key that signed all of it.
    pub(super) signer: Option<String>,
    pub(super) attachments: Vec<Attachment>,
    /// The paths of those attachments that are images.
    pub(super) image_paths: Vec<PathBuf>,
}

/// A history that a caller sent.
pub(super) struct Messages {
    /// One compact object to a line.
    pub(super) lines: Spooled,
    pub(super) count: usize,
}

impl Intake {
    pub(super) fn new(settings: Settings, workspace: &Path) -> Self {
        Self {
            defaults: settings.limits,
            max_size: settings.max_input_size,
            idle_timeout: settings.input_idle_timeout,
            host_file: workspace.join(".co/host.yaml"),
            uploads: workspace.join(".co/uploads"),
            upload_ttl: settings.upload_ttl,
        }
    }

    /// The limits as `.co/host.yaml` has them now.
    pub(super) async fn limits(&self) -> Result<Limits, ApiError> {
        let (defaults, host_file) = (self.defaults, self.host_file.clone());
        User::default()
            .spawn_blocking(move || defaults.with_host_file(&host_file))
            .await?
    }

    /// Begins an input whose parts arrive one by one.
    pub(crate) async fn begin_streamed(&self) -> Result<StreamedDraft, ApiError> {
        let draft = Draft::new(self.limits().await?, self.uploads.clone());
        Ok(StreamedDraft::new(draft))
    }

    /// Begins an input that arrives as JSON.
    pub(crate) fn incoming(&self) -> Incoming {
        Incoming::new(self.max_size, self.idle_timeout)
    }

    pub(crate) async fn read_json(&self, json: Rope) -> Result<Draft, ApiError> {
        let (defaults, host_file, uploads) =
            (self.defaults, self.host_file.clone(), self.uploads.clone());
        let read = move |json: Document| {
            json::read(
                &json,
                Draft::new(defaults.with_host_file(&host_file)?, uploads),
            )
        };
        parse(json, read).await?.synced().await
    }

    pub(super) async fn remove_old_uploads(&self, ttl: Duration, in_use: Vec<PathBuf>) {
        let directory = self.uploads.clone();
        // There is no such folder before the first attachment.
        let _ = User::default()
            .spawn_blocking(move || uploads::remove_old(&directory, ttl, &in_use))
            .await;
    }
}

impl Default for Messages {
    fn default() -> Self {
        let lines = Spool::new().finish();
        Self { lines, count: 0 }
    }
}

/// Does `work` on a disk thread, once it is the turn of JSON of that size.
pub(crate) async fn parse<T: Send + 'static>(
    json: Rope,
    work: impl FnOnce(Document) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let place = match json.len() > SMALL {
        true => PARSING.acquire().await.ok(),
        false => None,
    };
    User::default()
        .spawn_blocking(move || {
            let _place = place;
            work(Document::new(&json).map_err(cannot_hold)?)
        })
        .await?
}

/// For a fault of the disk under a spool.
pub(crate) fn cannot_hold(cause: io::Error) -> ApiError {
    Spool::failure(cause)
}

fn invalid(message: impl Into<String>) -> ApiError {
    ApiError::new(Reason::InvalidInput, message)
}
