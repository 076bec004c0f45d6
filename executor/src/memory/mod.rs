//! The one budget for what callers and children can make the executor hold.
//!
//! Each stream may hold a few small buffers without asking. Whatever is larger is drawn from
//! [`budget`], and when that is spent the holder makes do with less, waits, or moves to a [`Spool`]'s
//! file. Memory belongs to the process, so executors that share one share the budget.

mod array;
mod spool;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use towline_shared::budget::Budget;
use towline_shared::limits::MB;
use towline_shared::units::{parse_size, show_size};

pub(crate) use array::JsonArray;
pub(crate) use spool::{Spool, Spooled};

use crate::cgroup::{self, Groups};

const DEFAULT: u64 = 48 * MB;
const LEAST: u64 = 4 * MB;

/// The default is at most this fraction of a container's memory. The rest is for the children.
const OF_CONTAINER: u64 = 8;

static MEMORY: OnceLock<Memory> = OnceLock::new();

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub(crate) struct Settings {
    /// What all transfers, inputs and outputs may hold in memory together. Beyond it they slow down or
    /// go to disk [default: 48MB, or an eighth of the container's memory if that is less]
    #[arg(long, value_parser = parse_budget, value_name = "SIZE")]
    memory_budget: Option<u64>,
}

struct Memory {
    budget: Budget,
    spill_folder: PathBuf,
}

impl Memory {
    fn new(settings: &Settings, spill_folder: PathBuf) -> Self {
        let size = settings.memory_budget.unwrap_or_else(|| {
            let groups = Groups::of(Path::new("/"), "memory");
            default_size(cgroup::memory_limit(groups.all()))
        });
        Self {
            budget: Budget::new(size as usize),
            spill_folder,
        }
    }

    fn get() -> &'static Self {
        MEMORY.get_or_init(|| Self::new(&Settings::default(), std::env::temp_dir()))
    }
}

/// While `data` does not exist, spools use the nearest folder above it.
pub(crate) fn set_up(settings: &Settings, data: PathBuf) {
    MEMORY.get_or_init(|| Memory::new(settings, data));
}

pub(crate) fn budget() -> &'static Budget {
    &Memory::get().budget
}

fn default_size(container: Option<u64>) -> u64 {
    container.map_or(DEFAULT, |limit| {
        (limit / OF_CONTAINER).clamp(LEAST, DEFAULT)
    })
}

fn parse_budget(text: &str) -> Result<u64, String> {
    match parse_size(text)? {
        ..LEAST => Err(format!("expected at least {}", show_size(LEAST))),
        size => Ok(size),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_is_lower_only_in_a_small_container() {
        let limits = [None, Some(2048 * MB), Some(256 * MB), Some(16 * MB)];
        assert_eq!(limits.map(default_size), [48, 48, 32, 4].map(|n| n * MB));
    }
}
