//! The layouts that engines give a container, in the kernel's formats.

use super::*;

const MB: u64 = 1024 * 1024;

type Files<'a> = &'a [(&'a str, &'a str)];

/// Four cores, of which three are allowed, 8 GB, and three threads.
const MACHINE: Files = &[
    (
        "proc/stat",
        "cpu  900 50 30 77777 11 5 15 3 0 0\ncpu0 1\ncpu1 1\ncpu2 1\ncpu3 1\nintr 5\n",
    ),
    (
        "proc/meminfo",
        "MemTotal:        8388608 kB\nMemFree:  1 kB\nMemAvailable:    6291456 kB\n",
    ),
    ("proc/vmstat", "pgfault 9\noom_kill 40\n"),
    ("proc/self/status", "Cpus_allowed:\t00000000,0000000b\n"),
    ("proc/1/task/1/stat", ""),
    ("proc/7/task/7/stat", ""),
    ("proc/7/task/8/stat", ""),
];

const V2_MOUNT: &str = "\
    701 650 0:61 / / rw,relatime - overlay overlay rw,lowerdir=/a,upperdir=/b,workdir=/c\n\
    708 707 0:27 / /sys/fs/cgroup ro,nosuid,nodev shared:9 - cgroup2 cgroup rw,nsdelegate\n";

const V2_GROUP: Files = &[
    ("cgroup.type", "domain\n"),
    ("cpu.max", "150000 100000\n"),
    ("cpu.stat", "usage_usec 2500000\nuser_usec 2000000\n"),
    ("memory.max", "536870912\n"),
    ("memory.current", "104857600\n"),
    (
        "memory.stat",
        "anon 62914560\nfile 41943040\nshmem 10485760\ninactive_file 20971520\nactive_file 10485760\n",
    ),
    (
        "memory.events",
        "low 0\nhigh 0\nmax 31\noom 5\noom_kill 2\noom_group_kill 0\n",
    ),
    ("pids.current", "12\n"),
];

const NO_LIMITS: Files = &[("cpu.max", "max 100000\n"), ("memory.max", "max\n")];

/// CPU seconds and limit, memory used and limit in MB, processes and kills. Later files replace
/// earlier ones.
fn figures(own: &str, init: &str, mounts: &str, groups: &[(&str, Files)]) -> (f64, f64, [u64; 4]) {
    let root = tempfile::tempdir().unwrap();
    let write = |folder: &Path, files: Files| {
        for (name, content) in files {
            let file = root.path().join(folder).join(name);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, content).unwrap();
        }
    };
    write("".as_ref(), MACHINE);
    let process = [
        ("self/cgroup", own),
        ("1/cgroup", init),
        ("self/mountinfo", mounts),
    ];
    write("proc".as_ref(), &process);
    for (group, files) in groups {
        write(&Path::new("sys/fs/cgroup").join(group), files);
    }
    let stats = read_under(root.path(), &root.path().join("removed")).unwrap();
    assert!(stats.disk_total > stats.disk_used);
    let (used, limit) = (stats.memory_used / MB, stats.memory_limit / MB);
    let counts = [used, limit, stats.processes, stats.oom_kills];
    (stats.cpu_seconds, stats.cpu_limit, counts)
}

#[test]
fn in_a_namespace_the_root_group_is_the_containers() {
    let found = figures("0::/\n", "0::/\n", V2_MOUNT, &[("", V2_GROUP)]);
    assert_eq!(found, (2.5, 1.5, [70, 512, 12, 2]));
}

#[test]
fn without_limits_a_container_has_the_machines() {
    let groups = [("", V2_GROUP), ("", NO_LIMITS)];
    let found = figures("0::/\n", "0::/\n", V2_MOUNT, &groups);
    assert_eq!(found, (2.5, 3.0, [70, 8192, 12, 2]));
}

#[test]
fn a_service_in_a_container_reports_the_whole_container() {
    let service: Files = &[("memory.current", "1\n"), ("memory.max", "2\n")];
    let groups = [("", V2_GROUP), ("system.slice/a.service", service)];
    let own = "0::/system.slice/a.service\n";
    let found = figures(own, "0::/init.scope\n", V2_MOUNT, &groups);
    assert_eq!(found, (2.5, 1.5, [70, 512, 12, 2]));
}

#[test]
fn without_a_namespace_a_lower_limit_further_up_counts() {
    let pod: Files = &[("cpu.max", "25000 100000\n"), ("memory.max", "134217728\n")];
    let groups = [("pods", NO_LIMITS), ("pods/a", pod), ("pods/a/b", V2_GROUP)];
    let found = figures("0::/pods/a/b\n", "0::/pods/a/b\n", V2_MOUNT, &groups);
    assert_eq!(found, (2.5, 0.25, [70, 128, 12, 2]));
}

#[test]
fn a_service_on_a_machine_reports_the_machine() {
    let machine = (10.0, 3.0, [2048, 8192, 3, 40]);
    let (own, init) = ("0::/system.slice/a.service\n", "0::/init.scope\n");
    let groups = [("system.slice/a.service", V2_GROUP)];
    assert_eq!(figures(own, init, V2_MOUNT, &groups), machine);
    assert_eq!(figures(own, init, "", &[]), machine);
}

#[test]
fn version_1_mounts_the_containers_group_under_the_hosts_name_for_it() {
    let own = "8:pids:/docker/1f\n4:memory:/docker/1f\n2:cpu,cpuacct:/docker/1f\n0::/docker/1f\n";
    let mounts = ["pids", "memory", "cpu,cpuacct"].map(|name| {
        format!("96 92 0:36 /docker/1f /sys/fs/cgroup/{name} ro - cgroup cgroup rw,{name}\n")
    });
    let cpu: Files = &[
        ("cpu.cfs_quota_us", "-1\n"),
        ("cpu.cfs_period_us", "100000\n"),
        ("cpuacct.usage", "1500000000\n"),
    ];
    let memory: Files = &[
        ("memory.limit_in_bytes", "9223372036854771712\n"),
        ("memory.usage_in_bytes", "10485760\n"),
        (
            "memory.stat",
            "hierarchical_memory_limit 67108864\ntotal_inactive_file 1048576\ntotal_active_file 2097152\n",
        ),
        (
            "memory.oom_control",
            "oom_kill_disable 0\nunder_oom 0\noom_kill 1\n",
        ),
    ];
    let pids: Files = &[("pids.current", "2\n")];
    let groups = [("cpu,cpuacct", cpu), ("memory", memory), ("pids", pids)];
    let found = figures(own, own, &mounts.concat(), &groups);
    assert_eq!(found, (1.5, 3.0, [7, 64, 2, 1]));
}
