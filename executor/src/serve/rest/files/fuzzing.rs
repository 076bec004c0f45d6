//! The `Range` header's parser, for `fuzz/`.

use super::range::{Selection, select};

pub fn range(header: &str) {
    for size in [0, 1, 1000, u64::MAX] {
        if let Selection::Part(part) = select(header, size) {
            assert!(part.start < part.end && part.end <= size);
        }
    }
}
