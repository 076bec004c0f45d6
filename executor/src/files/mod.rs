//! The file routes. Whatever may wait for a disk runs off the tunnel's thread.

mod archive;
mod cached;
mod digest;
mod download;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod in_place;
mod item;
mod list;
mod manage;
mod mkdir;
mod mode;
mod names;
mod os_error;
pub(crate) mod own_folder;
mod path;
mod range;
mod reader;
mod target;
mod terms;
mod tus;
mod upload;
mod walk;
mod watch;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::{get, post};
use towline_shared::limits;
use towline_shared::settings::at_least_one;
use towline_shared::units::{parse_duration, parse_size};

pub(crate) use manage::rename_to_new;
pub(crate) use os_error::{OnPath, is_missing};
pub(crate) use path::expand_home;
pub(crate) use towline_shared::atomic::{Staged, create_directories, sync_directory};
pub(crate) use tus::Uploads;
pub(crate) use writer::Writer;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Files")]
pub(crate) struct Settings {
    /// The largest upload
    #[arg(long, default_value = limits::MAX_UPLOAD_SIZE, value_parser = parse_size, value_name = "SIZE")]
    max_upload_size: u64,
    /// The largest resumable upload
    #[arg(long, default_value = "64GB", value_parser = parse_size, value_name = "SIZE")]
    max_resumable_size: u64,
    /// How long a resumable upload is kept after its last write
    #[arg(long, default_value = "24h", value_parser = parse_duration, value_name = "TIME")]
    resumable_ttl: Duration,
    /// The most that one archive may unpack to
    #[arg(long, default_value = "64GB", value_parser = parse_size, value_name = "SIZE")]
    max_archive_size: u64,
    /// The most items in one page of a listing
    #[arg(long, default_value = "10000", value_parser = at_least_one(), value_name = "N")]
    max_list_items: usize,
    /// The deepest that a listing goes
    #[arg(long, default_value = "20", value_parser = at_least_one(), value_name = "N")]
    max_list_depth: usize,
    /// How long one page of a listing may take
    #[arg(long, default_value = "30s", value_parser = parse_duration, value_name = "TIME")]
    list_timeout: Duration,
}

pub(crate) fn routes(settings: Settings, uploads: Arc<Uploads>, ping_interval: Duration) -> Router {
    Router::new()
        .route("/files/upload", post(upload::form).put(upload::raw))
        .route("/files/download", get(download::download))
        .route("/files/list", get(list::list))
        .route("/files/mkdir", post(mkdir::mkdir))
        .route("/files/stat", get(manage::stat))
        .route("/files/remove", post(manage::remove))
        .route("/files/move", post(manage::rename))
        .route("/files/chmod", post(manage::chmod))
        .route("/files/archive", get(archive::pack).put(archive::unpack))
        .route("/files/watch", get(watch::watch).with_state(ping_interval))
        .with_state(Arc::new(settings))
        .merge(tus::routes(uploads))
}
