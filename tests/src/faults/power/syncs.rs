//! Answering a program's syncs in the kernel's place, by seccomp's user notification.

#![allow(unsafe_code, reason = "no dependency wraps seccomp")]

use std::fs::File;
use std::io::Error;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::libc::{self, c_long, sock_filter};

/// What a sync is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    File,
    Directory,
    FileSystem,
}

/// Its caller waits until it is [answered](Listener::answer).
pub(super) struct Request {
    id: u64,
    pub(super) file: File,
    pub(super) scope: Scope,
}

pub(super) struct Listener(OwnedFd);

impl Listener {
    /// Catches the syncs of this thread, which must make none, and of the programs that it starts.
    pub(super) fn install() -> Self {
        let step = |code: u32, k: u32, jt: u8| sock_filter {
            code: code as u16,
            jt,
            jf: 0,
            k,
        };
        let skip_if = |call: c_long, steps| step(libc::BPF_JMP | libc::BPF_JEQ, call as u32, steps);
        let mut steps = [
            step(libc::BPF_LD | libc::BPF_ABS, 0, 0),
            skip_if(libc::SYS_fsync, 3),
            skip_if(libc::SYS_fdatasync, 2),
            skip_if(libc::SYS_syncfs, 1),
            step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
            step(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0),
        ];
        let filter = libc::sock_fprog {
            len: steps.len() as u16,
            filter: steps.as_mut_ptr(),
        };
        // As with a real sync, only a fatal signal ends the wait.
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        let operation = libc::SECCOMP_SET_MODE_FILTER;
        nix::sys::prctl::set_no_new_privs().unwrap();
        // SAFETY: the kernel copies the filter, which outlives the call.
        let fd = unsafe { libc::syscall(libc::SYS_seccomp, operation, flags, &raw const filter) };
        let error = Error::last_os_error();
        assert!(fd >= 0, "seccomp needs Linux 5.19: {error}");
        // SAFETY: the descriptor is new, and nothing else owns it.
        Self(unsafe { OwnedFd::from_raw_fd(fd as i32) })
    }

    /// `None` if none comes within a millisecond.
    pub(super) fn next(&self) -> Option<Request> {
        let fd = self.0.as_raw_fd();
        let mut wanted = libc::pollfd {
            fd,
            events: libc::POLLIN,
            revents: 0,
        };
        // SAFETY: the notice is all integers, and each call gets the structure that it is defined for.
        let notice = unsafe {
            let mut notice: libc::seccomp_notif = std::mem::zeroed();
            let has_come = libc::poll(&raw mut wanted, 1, 1) == 1
                && libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notice) == 0;
            has_come.then_some(notice)?
        };
        let file = File::open(format!("/proc/{}/fd/{}", notice.pid, notice.data.args[0])).unwrap();
        let scope = if c_long::from(notice.data.nr) == libc::SYS_syncfs {
            Scope::FileSystem
        } else if file.metadata().unwrap().is_dir() {
            Scope::Directory
        } else {
            Scope::File
        };
        let id = notice.id;
        Some(Request { id, file, scope })
    }

    /// Lets the call return 0.
    pub(super) fn answer(&self, request: &Request) {
        let mut answer = libc::seccomp_notif_resp {
            id: request.id,
            val: 0,
            error: 0,
            flags: 0,
        };
        let fd = self.0.as_raw_fd();
        // SAFETY: the call gets the structure that it is defined for.
        unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer) };
    }
}
