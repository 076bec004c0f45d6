//! The control groups of this process, under either version. Everything here blocks.
//!
//! `root` is `/` outside tests.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

/// The groups that one controller has this process in.
#[derive(Default)]
pub(crate) struct Groups {
    pub(crate) is_v1: bool,
    /// The folder of its own group, and then of each one above that is mounted.
    folders: Vec<PathBuf>,
    /// The place among those of the container's group.
    container: Option<usize>,
}

impl Groups {
    /// There are none if the controller is not mounted.
    pub(crate) fn of(root: &Path, controller: &str) -> Self {
        Self::find(root, controller).unwrap_or_default()
    }

    fn find(root: &Path, controller: &str) -> Option<Self> {
        let (is_v1, own) = membership(root, "self", controller)?;
        let (top, mount_point) = mount(root, is_v1.then_some(controller))?;
        let below_top = |group: &Path| group.strip_prefix(&top).unwrap_or("".as_ref()).to_owned();
        let own = below_top(&own);
        let init = membership(root, "1", controller).map(|(_, group)| below_top(&group));
        let folders: Vec<_> = own.ancestors().map(|it| mount_point.join(it)).collect();

        // The smallest group that holds PID 1 too is a container's, unless it is the machine's root.
        // A namespace makes any group look like the root, so that is told by its files.
        let init = init.unwrap_or_default();
        let shared = own.ancestors().position(|group| init.starts_with(group))?;
        let is_container = match is_v1 {
            true => !folders[shared].join("release_agent").exists(),
            false => folders[shared].join("cgroup.type").exists(),
        };
        Some(Self {
            is_v1,
            folders,
            container: is_container.then_some(shared),
        })
    }

    /// From the process's own outwards.
    pub(crate) fn all(&self) -> &[PathBuf] {
        &self.folders
    }

    pub(crate) fn container(&self) -> Option<&Path> {
        Some(&self.folders[self.container?])
    }

    /// The container's group and those above it, whose limits all bind it.
    pub(crate) fn around_container(&self) -> &[PathBuf] {
        self.container.map_or(&[], |place| &self.folders[place..])
    }

    /// The process's own group, up to and including the container's.
    pub(crate) fn within_container(&self) -> &[PathBuf] {
        self.container.map_or(&[], |place| &self.folders[..=place])
    }
}

/// The lowest of the groups' limits on memory.
pub(crate) fn memory_limit(groups: &[PathBuf]) -> Option<u64> {
    let limits = groups.iter().flat_map(|group| {
        [
            number(&group.join("memory.max")),
            number(&group.join("memory.limit_in_bytes")),
            // Version 1 also tells of the groups that are out of sight.
            entry(&group.join("memory.stat"), "hierarchical_memory_limit"),
        ]
    });
    limits.flatten().min()
}

/// The one number in a file. A limit of `max` or `-1` is `None`.
pub(crate) fn number(file: &Path) -> Option<u64> {
    read_to_string(file).ok()?.trim().parse().ok()
}

/// The number that follows `name` in a file of such lines.
pub(crate) fn entry(file: &Path, name: &str) -> Option<u64> {
    entry_in(&read_to_string(file).ok()?, name)
}

pub(crate) fn entry_in(lines: &str, name: &str) -> Option<u64> {
    lines.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|&word| word == name)?;
        words.next()?.parse().ok()
    })
}

/// Whether the controller is under version 1, and the process's group for it.
fn membership(root: &Path, process: &str, controller: &str) -> Option<(bool, PathBuf)> {
    let lines = read_to_string(root.join("proc").join(process).join("cgroup")).ok()?;
    let group_of = |controller| {
        lines.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            lists(controllers, controller).then(|| PathBuf::from(group))
        })
    };
    let under_v1 = group_of(controller).map(|group| (true, group));
    under_v1.or_else(|| Some((false, group_of("")?)))
}

/// The group at the top of the mount, and where that is. Version 2 has one for all controllers.
fn mount(root: &Path, v1_controller: Option<&str>) -> Option<(PathBuf, PathBuf)> {
    let mounts = std::fs::read(root.join("proc/self/mountinfo")).ok()?;
    // A later mount covers an earlier one.
    let mounts = String::from_utf8_lossy(&mounts);
    mounts.lines().rev().find_map(|line| {
        let (place, source) = line.split_once(" - ")?;
        let (mut place, mut source) = (place.split(' ').skip(3), source.split(' '));
        let is_wanted = match (source.next()?, v1_controller) {
            ("cgroup", Some(controller)) => lists(source.nth(1)?, controller),
            (kind, controller) => kind == "cgroup2" && controller.is_none(),
        };
        let (top, point) = (place.next()?, place.next()?.trim_start_matches('/'));
        is_wanted.then(|| (top.into(), root.join(point)))
    })
}

fn lists(names: &str, name: &str) -> bool {
    names.split(',').any(|listed| listed == name)
}
