//! The sessions that `ask` can continue.

use std::num::NonZeroUsize;

use towline_shared::api::Reason;
use towline_shared::api::agent::{self, SessionRange, Sessions, Turn};

use crate::client::{InstanceClient, Received, field, has_reason};
use crate::output::{Format, show};

/// How much of a prompt a table shows, in characters.
const PROMPT_WIDTH: usize = 60;

pub(super) async fn list(
    instance: &InstanceClient,
    count: NonZeroUsize,
    format: Format,
) -> anyhow::Result<()> {
    let turns = newest(instance, count.get()).await?;
    format.table_with(&turns, ["SESSION", "STATUS", "PROMPT"], row, "No sessions.")
}

fn row(turn: &Received<Turn>) -> anyhow::Result<[String; 3]> {
    let prompt = turn.get(field!(Turn.prompt))?;
    let line = prompt.lines().next().unwrap_or_default();
    Ok([
        show(turn, field!(Turn.session_id)),
        show(turn, field!(Turn.status)),
        line.chars().take(PROMPT_WIDTH).collect(),
    ])
}

async fn newest(instance: &InstanceClient, count: usize) -> anyhow::Result<Vec<Received<Turn>>> {
    let call = || instance.call(agent::LIST_SESSIONS);
    let (mut turns, mut after) = (Vec::new(), None);
    loop {
        let limit = NonZeroUsize::new(count - turns.len());
        let mut page = match call().query(&SessionRange { limit, after }).answer().await {
            // An older executor lists them all.
            Err(error) if has_reason(&error, Reason::ExecutorTooOld) => call().answer().await?,
            page => page?,
        };
        turns.extend(page.list(field!(Sessions.sessions)));
        after = page.get(field!(Sessions.next))?;
        if after.is_none() || turns.len() >= count {
            turns.truncate(count);
            return Ok(turns);
        }
    }
}
