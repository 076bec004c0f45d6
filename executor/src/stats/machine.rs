//! A machine's figures, from `/proc`.

use std::fs::{read_dir, read_to_string};
use std::path::Path;

use towline_shared::ApiError;

use crate::cgroup::{entry, entry_in};
use crate::files::OnPath;

/// The unit of the times in `/proc`, whatever the kernel's own clock.
const TICKS_PER_SECOND: f64 = 100.0;

/// The columns of `/proc/stat` for user, nice, system and interrupt time.
const BUSY: [usize; 5] = [1, 2, 3, 6, 7];

pub(super) struct Cpu {
    pub(super) seconds: f64,
    /// Those that this process may run on.
    pub(super) cores: f64,
}

pub(super) struct Memory {
    pub(super) used: u64,
    pub(super) total: u64,
}

pub(super) fn cpu(proc: &Path) -> Result<Cpu, ApiError> {
    let times = read(&proc.join("stat"))?;
    let mut lines = times.lines().filter(|line| line.starts_with("cpu"));
    let total: Vec<_> = lines.next().unwrap_or("").split_whitespace().collect();
    let busy = BUSY
        .iter()
        .filter_map(|&column| total.get(column)?.parse::<u64>().ok());
    let online = lines.count().max(1);
    Ok(Cpu {
        seconds: busy.sum::<u64>() as f64 / TICKS_PER_SECOND,
        cores: allowed_cores(proc).map_or(online, |allowed| allowed.min(online)) as f64,
    })
}

pub(super) fn memory(proc: &Path) -> Result<Memory, ApiError> {
    let sizes = read(&proc.join("meminfo"))?;
    let size = |name| entry_in(&sizes, name).unwrap_or(0) * 1024;
    Ok(Memory {
        used: size("MemTotal:").saturating_sub(size("MemAvailable:")),
        total: size("MemTotal:"),
    })
}

/// Of all the processes that can be seen.
pub(super) fn threads(proc: &Path) -> u64 {
    let entries = read_dir(proc).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().parse::<u32>().is_ok())
        .filter_map(|process| read_dir(process.path().join("task")).ok())
        .map(|threads| threads.count() as u64)
        .sum()
}

pub(super) fn oom_kills(proc: &Path) -> u64 {
    entry(&proc.join("vmstat"), "oom_kill").unwrap_or(0)
}

fn allowed_cores(proc: &Path) -> Option<usize> {
    let status = read_to_string(proc.join("self/status")).ok()?;
    let mask = status
        .lines()
        .find_map(|line| line.strip_prefix("Cpus_allowed:"))?;
    let digits = mask.chars().filter_map(|digit| digit.to_digit(16));
    Some(digits.map(|digit| digit.count_ones() as usize).sum())
}

fn read(file: &Path) -> Result<String, ApiError> {
    read_to_string(file).on("read", file)
}
