//! Resource limits on a running child, set to its current use plus a margin.

use std::fs;

use rustix::process::{Pid, Resource, Rlimit, geteuid, prlimit};

use crate::{KB, Process, Program};

/// Another user, who can still reach the tests' files.
const AS_NOBODY: [&str; 5] = [
    "setpriv",
    "--reuid=65534",
    "--inh-caps=+dac_override",
    "--ambient-caps=+dac_override",
    "--pdeathsig=KILL",
];

impl Program {
    /// For [`Process::cap_processes`], since root is held to no such limit.
    pub fn not_as_root(self) -> Self {
        match geteuid().is_root() {
            true => self.under(&AS_NOBODY),
            false => self,
        }
    }
}

impl Process {
    /// An allocation past this ends the process.
    pub fn cap_memory(&self, more: usize) {
        self.cap(Resource::Data, self.size_in_status("VmData:") + more);
    }

    /// The most that has been resident so far.
    pub fn peak_memory(&self) -> usize {
        self.size_in_status("VmHWM:")
    }

    pub fn cap_descriptors(&self, more: usize) {
        let used = fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap();
        self.cap(Resource::Nofile, used.count() + more);
    }

    /// From here on it can start no process and no thread.
    pub async fn cap_processes(&self) {
        // Only a process of the same user is sure to be allowed to.
        let limit = ["--nproc=0:0", "--pid", &self.id().to_string()];
        let prlimit = Program::system("prlimit").args(&limit);
        prlimit.not_as_root().output().await;
    }

    fn size_in_status(&self, label: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let size = status.lines().find_map(|line| line.strip_prefix(label));
        let size: usize = size.unwrap().trim_end_matches("kB").trim().parse().unwrap();
        size * KB
    }

    fn cap(&self, resource: Resource, limit: usize) {
        let (current, maximum) = (Some(limit as u64), Some(limit as u64));
        let child = Pid::from_raw(self.id() as i32).unwrap();
        prlimit(Some(child), resource, Rlimit { current, maximum }).unwrap();
    }
}
