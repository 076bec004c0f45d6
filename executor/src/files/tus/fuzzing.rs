//! `Upload-Metadata`, for `fuzz/`.

use super::metadata::Wishes;

pub fn tus_metadata(header: &str) {
    if let Ok(Wishes { path, .. }) = Wishes::parse(header) {
        assert!(path.is_absolute() && !path.as_os_str().as_encoded_bytes().contains(&0));
    }
}
