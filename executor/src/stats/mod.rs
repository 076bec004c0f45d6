//! What the sandbox uses. Each figure is the container's if its control group has it, and otherwise
//! the machine's. Everything here blocks.

mod container;
mod machine;
#[cfg(test)]
mod tests;

use std::path::Path;

use rustix::fs::statvfs;
use towline_shared::ApiError;
use towline_shared::api::stats::Stats;

use crate::cgroup::{self, Groups};
use crate::files::OnPath;

pub(crate) fn read(workspace: &Path) -> Result<Stats, ApiError> {
    read_under(Path::new("/"), workspace)
}

fn read_under(root: &Path, workspace: &Path) -> Result<Stats, ApiError> {
    let proc = root.join("proc");
    let (cpu, memory) = (machine::cpu(&proc)?, machine::memory(&proc)?);
    let groups = |controller| Groups::of(root, controller);
    let memory_groups = groups("memory");
    let memory_limit = cgroup::memory_limit(memory_groups.around_container());
    // A workspace that has been removed is made again in the nearest folder above.
    let folder = workspace.ancestors().find(|folder| folder.exists());
    let disk = statvfs(folder.unwrap_or(workspace)).on("measure the disk of", workspace)?;
    Ok(Stats {
        cpu_seconds: container::cpu_seconds(&groups("cpuacct")).unwrap_or(cpu.seconds),
        cpu_limit: container::cpu_limit(&groups("cpu")).min(cpu.cores),
        memory_used: container::memory_used(&memory_groups).unwrap_or(memory.used),
        memory_limit: memory_limit.map_or(memory.total, |limit| limit.min(memory.total)),
        disk_used: (disk.f_blocks.saturating_sub(disk.f_bfree)).saturating_mul(disk.f_frsize),
        disk_total: disk.f_blocks.saturating_mul(disk.f_frsize),
        processes: container::threads(&groups("pids")).unwrap_or_else(|| machine::threads(&proc)),
        oom_kills: container::oom_kills(&memory_groups)
            .unwrap_or_else(|| machine::oom_kills(&proc)),
    })
}
