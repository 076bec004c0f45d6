//! The limits on file operations.

use std::time::Duration;

use towline_shared::limits;
use towline_shared::settings::at_least_one;
use towline_shared::units::{parse_duration, parse_size};

#[derive(Debug, Clone, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Files")]
pub(crate) struct Settings {
    /// The largest upload
    #[arg(long, default_value = limits::MAX_UPLOAD_SIZE, value_parser = parse_size, value_name = "SIZE")]
    pub(crate) max_upload_size: u64,
    /// The largest resumable upload
    #[arg(long, default_value = "64GB", value_parser = parse_size, value_name = "SIZE")]
    pub(super) max_resumable_size: u64,
    /// How long a resumable upload is kept after its last write
    #[arg(long, default_value = "24h", value_parser = parse_duration, value_name = "TIME")]
    pub(super) resumable_ttl: Duration,
    /// The most that one archive may unpack to
    #[arg(long, default_value = "64GB", value_parser = parse_size, value_name = "SIZE")]
    pub(super) max_archive_size: u64,
    /// The most items in one page of a listing, and the most matches of a search
    #[arg(long, default_value = "10000", value_parser = at_least_one(), value_name = "N")]
    pub(super) max_list_items: usize,
    /// The deepest that a listing goes
    #[arg(long, default_value = "20", value_parser = at_least_one(), value_name = "N")]
    pub(super) max_list_depth: usize,
    /// How long one page of a listing, or a search, may take
    #[arg(long, default_value = "30s", value_parser = parse_duration, value_name = "TIME")]
    pub(super) list_timeout: Duration,
    /// How long a watcher that an E2B client polls is kept after its last poll
    #[arg(long, default_value = "1h", value_parser = parse_duration, value_name = "TIME")]
    pub(crate) watcher_ttl: Duration,
}
