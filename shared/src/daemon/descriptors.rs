//! The limit on open files. Each tunnel and caller takes one and each process four, and the usual soft
//! limit is 1,024.

use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

static INHERITED: OnceLock<Rlimit> = OnceLock::new();

pub(super) fn raise_limit() {
    let maximum = INHERITED
        .get_or_init(|| getrlimit(Resource::Nofile))
        .maximum;
    let current = maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

/// For a child between fork and exec, since a program that uses `select` breaks under a higher limit.
/// It neither allocates nor locks.
pub fn restore_limit() {
    if let Some(&inherited) = INHERITED.get() {
        let _ = setrlimit(Resource::Nofile, inherited);
    }
}
