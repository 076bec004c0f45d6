//! The file operations' parsers, for `fuzz/`.

use towline_shared::api::Mode;

use super::resumable::metadata::Destination;
use super::walk::Cursor;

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

pub fn tus_metadata(header: &str) {
    if let Ok(Destination { path, .. }) = Destination::parse(header) {
        assert!(path.is_absolute() && !path.as_os_str().as_encoded_bytes().contains(&0));
    }
}
