//! One thread's user and groups. The C library's functions would change those of every thread, so
//! these are the system calls themselves.

use std::io;

use nix::libc::{SYS_setgroups, SYS_setresgid, SYS_setresuid, c_long, syscall};
use rustix::process::{getegid, geteuid, getgroups};

// Elsewhere those calls take IDs of 16 bits.
const _: () = assert!(cfg!(target_pointer_width = "64"));

pub(super) const UNCHANGED: u32 = u32::MAX;

const ROOT: u32 = 0;

#[derive(Debug)]
pub(super) struct Credentials {
    pub(super) user: u32,
    pub(super) group: u32,
    pub(super) groups: Vec<u32>,
}

impl Credentials {
    pub(super) fn of_this_thread() -> io::Result<Self> {
        Ok(Self {
            user: geteuid().as_raw(),
            group: getegid().as_raw(),
            groups: getgroups()?.iter().map(|group| group.as_raw()).collect(),
        })
    }

    /// Whether a thread that has `own` can take these.
    pub(super) fn try_out(&self, own: &Self) -> io::Result<()> {
        // If this fails, nothing has changed and the way back would fail too.
        set_groups(&own.groups)?;
        let tried = self.assume();
        own.assume_or_abort();
        tried
    }

    /// For those that have been tried out. Work cannot go on with the wrong rights.
    pub(super) fn assume_or_abort(&self) {
        if let Err(cause) = self.assume() {
            eprintln!(
                "towline-executor: cannot become user {}: {cause}",
                self.user
            );
            std::process::abort();
        }
    }

    /// Only the effective IDs change, which drops root's capabilities. The real and saved ones stay
    /// root's, so the thread can come back, and the user can neither signal nor trace it.
    fn assume(&self) -> io::Result<()> {
        set_ids(SYS_setresuid, [UNCHANGED, ROOT, UNCHANGED])?;
        set_groups(&self.groups)?;
        set_ids(SYS_setresgid, [UNCHANGED, self.group, UNCHANGED])?;
        set_ids(SYS_setresuid, [UNCHANGED, self.user, UNCHANGED])
    }

    /// For a child of root's, before its program runs.
    pub(super) fn assume_for_good(&self) -> io::Result<()> {
        set_groups(&self.groups)?;
        set_ids(SYS_setresgid, [self.group; 3])?;
        set_ids(SYS_setresuid, [self.user; 3])
    }
}

#[allow(unsafe_code, reason = "nix's wrappers change every thread")]
fn set_ids(call: c_long, ids: [u32; 3]) -> io::Result<()> {
    let [real, effective, saved] = ids.map(c_long::from);
    // SAFETY: both calls take three numbers, and touch no memory.
    outcome(unsafe { syscall(call, real, effective, saved) })
}

#[allow(unsafe_code, reason = "nix's wrappers change every thread")]
fn set_groups(groups: &[u32]) -> io::Result<()> {
    // SAFETY: the kernel only reads that many IDs from the slice.
    outcome(unsafe { syscall(SYS_setgroups, groups.len(), groups.as_ptr()) })
}

fn outcome(returned: c_long) -> io::Result<()> {
    match returned {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
