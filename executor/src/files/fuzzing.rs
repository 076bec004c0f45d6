//! The file routes' parsers, for `fuzz/`.

use super::mode::Mode;
use super::range::{Selection, select};
pub use super::tus::fuzzing::*;
use super::walk::Cursor;

pub fn range(header: &str) {
    for size in [0, 1, 1000, u64::MAX] {
        if let Selection::Part(part) = select(header, size) {
            assert!(part.start < part.end && part.end <= size);
        }
    }
}

pub fn mode(text: &str) {
    if let Ok(Some(mode)) = Mode::parse(text) {
        assert_eq!(mode.to_string(), format!("{text:0>4}"));
    }
}

pub fn cursor(text: &str) {
    if let Ok(cursor) = text.parse::<Cursor>() {
        assert_eq!(cursor.to_string(), text);
    }
}
