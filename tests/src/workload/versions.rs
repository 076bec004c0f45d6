//! Content that names its own version, so that any read can be judged by itself.

use std::sync::LazyLock;

use bytes::Bytes;
use rand::prelude::*;

use super::Seen;
use crate::KB;

const LARGEST: usize = 256 * KB;

/// Each version is a different stretch of this, which is quick even in a debug build.
static POOL: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut pool = vec![0; 2 * LARGEST];
    StdRng::seed_from_u64(0).fill_bytes(&mut pool);
    pool
});

pub(super) fn content(version: u64) -> Bytes {
    [&version.to_be_bytes(), stretch(version)].concat().into()
}

pub(super) fn stretch(version: u64) -> &'static [u8] {
    let mut rng = StdRng::seed_from_u64(version);
    // Small ones fit in one frame, and travel on streams that are used again.
    let most = if rng.random_bool(0.3) { KB } else { LARGEST };
    let (start, size) = (rng.random_range(0..LARGEST), rng.random_range(64..most));
    &POOL[start..start + size]
}

pub(super) fn identify(bytes: &[u8]) -> Seen {
    let Some(&name) = bytes.first_chunk() else {
        return Seen::Short;
    };
    let version = u64::from_be_bytes(name);
    match content(version) {
        whole if whole == bytes => Seen::Version(version),
        whole if whole.starts_with(bytes) => Seen::Short,
        _ => Seen::Torn,
    }
}
