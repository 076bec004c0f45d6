//! The files that a turn changed, for people.

use serde::Deserialize;
use serde_json::Value;
use towline_shared::api::agent::{Change, ChangeKind, TurnOutput};

use crate::client::field;
use crate::output;

/// Lists those in the event `OUTPUT`, if it has any.
pub(super) fn show(event: &Value) -> anyhow::Result<()> {
    let changes = &event[field!(TurnOutput.changes).name];
    let Some(changes) = Option::<Vec<Change>>::deserialize(changes)? else {
        return Ok(());
    };
    for change in &changes {
        let kind = match change.r#type {
            ChangeKind::Created => "created",
            ChangeKind::Modified => "modified",
            ChangeKind::Removed => "removed",
        };
        output::write(format!("{kind:9} {}\n", output::clean(&change.path)).as_bytes())?;
    }
    if event[field!(TurnOutput.changes_truncated).name] == true {
        output::note("The list of changes is not complete.");
    } else if changes.is_empty() {
        output::note("No files changed.");
    }
    Ok(())
}
