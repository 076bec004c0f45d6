//! A container's figures, from its control groups.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use crate::cgroup::{Groups, entry, entry_in, number};

pub(super) fn cpu_seconds(groups: &Groups) -> Option<f64> {
    let group = groups.container()?;
    Some(match groups.is_v1 {
        true => number(&group.join("cpuacct.usage"))? as f64 / 1e9,
        false => entry(&group.join("cpu.stat"), "usage_usec")? as f64 / 1e6,
    })
}

/// In cores. Infinite if there is none.
pub(super) fn cpu_limit(groups: &Groups) -> f64 {
    let cores = |group: &PathBuf| {
        let (quota, period) = match groups.is_v1 {
            true => (
                number(&group.join("cpu.cfs_quota_us"))?,
                number(&group.join("cpu.cfs_period_us"))?,
            ),
            false => two_numbers(&group.join("cpu.max"))?,
        };
        Some(quota as f64 / period as f64)
    };
    let limits = groups.around_container().iter().filter_map(cores);
    limits.fold(f64::INFINITY, f64::min)
}

pub(super) fn memory_used(groups: &Groups) -> Option<u64> {
    let group = groups.container()?;
    let (usage, caches) = match groups.is_v1 {
        true => (
            "memory.usage_in_bytes",
            ["total_active_file", "total_inactive_file"],
        ),
        false => ("memory.current", ["active_file", "inactive_file"]),
    };
    let parts = read_to_string(group.join("memory.stat")).unwrap_or_default();
    let cache = caches.iter().filter_map(|name| entry_in(&parts, name));
    Some(number(&group.join(usage))?.saturating_sub(cache.sum()))
}

pub(super) fn threads(groups: &Groups) -> Option<u64> {
    number(&groups.container()?.join("pids.current"))
}

pub(super) fn oom_kills(groups: &Groups) -> Option<u64> {
    let group = groups.container()?;
    match groups.is_v1 {
        // Version 1 counts a kill only in the victim's own group.
        true => (groups.within_container().iter())
            .map(|group| entry(&group.join("memory.oom_control"), "oom_kill"))
            .sum(),
        false => entry(&group.join("memory.events"), "oom_kill"),
    }
}

fn two_numbers(file: &Path) -> Option<(u64, u64)> {
    let text = read_to_string(file).ok()?;
    let (first, second) = text.trim().split_once(' ')?;
    Some((first.parse().ok()?, second.parse().ok()?))
}
