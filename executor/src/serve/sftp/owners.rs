//! The names of the users and groups that own files.

use std::collections::HashMap;

/// The names in `/etc/passwd` or `/etc/group`, by ID.
pub(super) struct Names(HashMap<u32, String>);

impl Names {
    pub(super) fn of_users() -> Self {
        Self::read("/etc/passwd")
    }

    pub(super) fn of_groups() -> Self {
        Self::read("/etc/group")
    }

    pub(super) fn get(&self, id: u32) -> Option<&str> {
        self.0.get(&id).map(String::as_str)
    }

    /// An image need not have the file, and then no ID has a name.
    fn read(path: &str) -> Self {
        let file = std::fs::read(path).unwrap_or_default();
        let entry = |line: &str| {
            let mut fields = line.split(':');
            let name = fields.next()?.to_owned();
            Some((fields.nth(1)?.parse().ok()?, name))
        };
        // Backwards, so that the first of several names for an ID wins.
        let text = String::from_utf8_lossy(&file);
        Self(text.lines().rev().filter_map(entry).collect())
    }
}
