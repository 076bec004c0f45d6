//! A file as E2B describes it. Everything here blocks.

use std::path::Path;

use jiff::SignedDuration;
use rustix::fs::FileType;
use serde_json::{Value, json};
use towline_shared::ApiError;

use crate::accounts::Names;
use crate::files::{Attributes, Found, mode_letters};

/// What begins the extended attributes that hold a file's metadata.
pub(super) const METADATA: &str = "user.e2b.";

pub(super) struct Entries {
    users: Names,
    groups: Names,
}

impl Entries {
    pub(super) fn new() -> Self {
        Self {
            users: Names::of_users(),
            groups: Names::of_groups(),
        }
    }

    pub(super) fn at(&self, path: &Path) -> Result<Value, ApiError> {
        Ok(self.describe(Found::at(path)?, path))
    }

    pub(super) fn describe(&self, Found { item, stat }: Found, path: &Path) -> Value {
        let fraction = SignedDuration::from_nanos(stat.st_mtime_nsec as i64);
        let modified = item.modified_time.checked_add(fraction);
        let mut entry = json!({
            "name": item.name,
            "path": item.path,
            "type": match FileType::from_raw_mode(stat.st_mode) {
                FileType::Directory => "FILE_TYPE_DIRECTORY",
                // Only a link that leads nowhere is described as itself.
                FileType::Symlink => "FILE_TYPE_SYMLINK",
                _ => "FILE_TYPE_FILE",
            },
            "size": stat.st_size.to_string(),
            "mode": stat.st_mode & 0o777,
            "permissions": mode_letters(stat.st_mode),
            "owner": self.users.or_number(stat.st_uid),
            "group": self.groups.or_number(stat.st_gid),
            "modifiedTime": modified.unwrap_or(item.modified_time).to_string(),
        });
        if let Some(target) = item.link_target {
            let resolved = path
                .canonicalize()
                .map(|it| it.to_string_lossy().into_owned());
            entry["symlinkTarget"] = resolved.unwrap_or(target).into();
            entry["isSymlink"] = true.into();
        }
        add_metadata(&mut entry, &Attributes::of(path, METADATA));
        entry
    }
}

pub(super) fn add_metadata(entry: &mut Value, attributes: &Attributes) {
    for (key, value) in &attributes.values {
        entry["metadata"][key] = value.as_str().into();
    }
}
