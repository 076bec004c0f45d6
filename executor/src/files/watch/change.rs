//! What happened to a path.

use std::path::PathBuf;

use towline_shared::api::files::{ChangeType, WatchEvent};

pub(crate) struct Change {
    pub(crate) kind: Kind,
    pub(crate) path: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// It was made, or moved here.
    Created,
    Written,
    /// Its mode, owner or times changed.
    Touched,
    Removed,
    MovedAway,
    /// Changes at or below it were missed.
    Overflow,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Detail {
    /// `Touched` is reported as `Written` and `MovedAway` as `Removed`, so that repetitions are seen.
    Coarse,
    Fine,
}

impl Kind {
    pub(super) fn in_detail(self, detail: Detail) -> Self {
        match (self, detail) {
            (Self::Touched, Detail::Coarse) => Self::Written,
            (Self::MovedAway, Detail::Coarse) => Self::Removed,
            _ => self,
        }
    }
}

impl From<Change> for WatchEvent {
    fn from(change: Change) -> Self {
        Self {
            r#type: match change.kind {
                Kind::Created => ChangeType::Created,
                Kind::Written | Kind::Touched => ChangeType::Modified,
                Kind::Removed | Kind::MovedAway => ChangeType::Removed,
                Kind::Overflow => ChangeType::Overflow,
            },
            path: change.path.to_string_lossy().into_owned(),
        }
    }
}
