//! The limit that control groups put on this process's memory.

use std::fs::read_to_string;
use std::path::Path;

pub(super) fn memory_limit() -> Option<u64> {
    let groups = read_to_string("/proc/self/cgroup").ok()?;
    lowest_limit(&groups, Path::new("/sys/fs/cgroup"))
}

/// Of the process's group and all above it, under either version. A container may see its own group
/// at the root while `groups` gives the host's name for it, so a folder that is missing is passed over.
fn lowest_limit(groups: &str, root: &Path) -> Option<u64> {
    let places = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let group = Path::new(group.trim_start_matches('/'));
        match controllers {
            "" => Some((root.to_owned(), group, "memory.max")),
            _ if controllers.split(',').any(|name| name == "memory") => {
                Some((root.join("memory"), group, "memory.limit_in_bytes"))
            }
            _ => None,
        }
    });
    places
        .flat_map(|(mount, group, file)| {
            let files = group.ancestors();
            files.map(move |group| mount.join(group).join(file))
        })
        .filter_map(|file| read_to_string(file).ok()?.trim().parse().ok())
        .min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_up_counts_under_either_version() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("a/b/memory.max", "max\n"),
            ("a/memory.max", "300\n"),
            ("memory/memory.limit_in_bytes", "200\n"),
        ] {
            let file = root.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, limit).unwrap();
        }
        let groups = ["0::/a/b\n", "5:cpu:/a\n4:memory:/docker/1f\n", "0::/\n"];
        let limits = groups.map(|groups| lowest_limit(groups, root.path()));
        assert_eq!(limits, [Some(300), Some(200), None]);
    }
}
