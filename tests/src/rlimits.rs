//! Resource limits on a running child, set to its current use plus a margin.

use std::fs;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::{KB, Process};

impl Process {
    /// An allocation past this ends the process.
    pub fn cap_memory(&self, more: usize) {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let used = status.lines().find_map(|line| line.strip_prefix("VmData:"));
        let used: usize = used.unwrap().trim_end_matches("kB").trim().parse().unwrap();
        self.cap(Resource::Data, used * KB + more);
    }

    pub fn cap_descriptors(&self, more: usize) {
        let used = fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap();
        self.cap(Resource::Nofile, used.count() + more);
    }

    fn cap(&self, resource: Resource, limit: usize) {
        let (current, maximum) = (Some(limit as u64), Some(limit as u64));
        let child = Pid::from_raw(self.id() as i32).unwrap();
        prlimit(Some(child), resource, Rlimit { current, maximum }).unwrap();
    }
}
