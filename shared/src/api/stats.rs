//! What a sandbox uses and does. Asking is not activity, and wakes no sandbox.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::feature::Feature;
use super::route::Verb::Get;
use super::route::{Endpoint, Route};
use super::schema::Entry;
use super::scope::Access;

pub(super) const ALL: &[Entry] = &[STATS.entry()];

const fn watch(path: &'static str) -> Route {
    Route::inside(Get, path, Access::AnyToken, Feature::STATS).passive()
}

pub const STATS: Endpoint<(), (), Stats> =
    watch("/stats").named("get_stats", "The sandbox's use of CPU, memory and disk");

/// Only for the frontend, before it stops a sandbox that has had no requests.
pub const TURNS: Endpoint<(), (), Turns> =
    watch("/raw/turns").named("get_turns", "When the agent last worked");

/// The container's own figures where there is one, and otherwise the machine's. Sizes are in bytes
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Stats {
    /// Used since it started
    pub cpu_seconds: f64,
    /// In cores
    pub cpu_limit: f64,
    /// Without the file cache that the kernel can drop
    pub memory_used: u64,
    pub memory_limit: u64,
    /// Of the file system that holds the workspace
    pub disk_used: u64,
    pub disk_total: u64,
    /// Processes and threads
    pub processes: u64,
    /// The processes that were killed for want of memory
    pub oom_kills: u64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Turns {
    /// The time since a turn last ran: 0 while one does, and null if none has
    pub idle_seconds: Option<f64>,
}
