//! Tuning glibc's allocator for a daemon that streams.
//!
//! By default it hands a freed buffer back to the kernel at once and faults in a fresh one for the
//! next read, which costs a fifth of a transfer's time. Here it keeps them, and gives back whatever
//! is free at intervals instead.

#![allow(unsafe_code, reason = "no safe wrapper has mallopt or malloc_trim")]

use std::convert::Infallible;
use std::time::Duration;

const TRIM_EVERY: Duration = Duration::from_secs(2);

pub(crate) fn keep_buffers() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes two integers, and no other thread has started yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 16 << 20);
    }
}

/// For a process that does its work on one thread, before it starts another. `malloc_trim` leaves
/// the top of every arena but the first as it is.
pub fn use_one_arena() {
    #[cfg(target_env = "gnu")]
    // SAFETY: as above.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

pub(crate) async fn give_back_now_and_then() -> Infallible {
    loop {
        tokio::time::sleep(TRIM_EVERY).await;
        #[cfg(target_env = "gnu")]
        // SAFETY: it takes the allocator's own locks, and touches only memory that is free.
        unsafe {
            libc::malloc_trim(0)
        };
    }
}
