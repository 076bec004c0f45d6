//! A command's output as server-sent events.

use std::collections::VecDeque;

use axum::response::sse::Event;
use bytes::Bytes;
use futures_util::{Stream, stream};
use towline_shared::api::process::RunEvent;

use crate::process::{Execution, Output};
use crate::utf8::Characters;

/// The most output in one event. As JSON it may be six times as long.
const MAX_PIECE: usize = 8 * 1024;

struct Events {
    /// `None` once it has ended, which frees its place before the caller hears of that.
    execution: Option<Execution>,
    stdout: Channel,
    stderr: Channel,
    last: VecDeque<RunEvent>,
}

#[derive(Default)]
struct Channel {
    unsent: Bytes,
    characters: Characters,
}

pub(super) fn of(execution: Execution) -> impl Stream<Item = Event> {
    let events = Events {
        execution: Some(execution),
        stdout: Channel::default(),
        stderr: Channel::default(),
        last: VecDeque::new(),
    };
    stream::unfold(events, |mut events| async move {
        let json = serde_json::to_string(&events.next().await?).ok()?;
        Some((Event::default().data(json), events))
    })
}

impl Events {
    async fn next(&mut self) -> Option<RunEvent> {
        let last = loop {
            if let Some(data) = self.stdout.piece() {
                return Some(RunEvent::Stdout { data });
            }
            if let Some(data) = self.stderr.piece() {
                return Some(RunEvent::Stderr { data });
            }
            let Some(execution) = &mut self.execution else {
                return self.last.pop_front();
            };
            match execution.next().await {
                Ok(Output::Stdout(bytes)) => self.stdout.unsent = bytes,
                Ok(Output::Stderr(bytes)) => self.stderr.unsent = bytes,
                Ok(Output::Exited(_)) => {}
                Ok(Output::End(exit)) => break RunEvent::Exit(exit.into()),
                Err(error) => break RunEvent::Error(error.body()),
            }
        };
        self.execution = None;
        let stdout = self.stdout.rest().map(|data| RunEvent::Stdout { data });
        let stderr = self.stderr.rest().map(|data| RunEvent::Stderr { data });
        self.last = stdout.into_iter().chain(stderr).chain([last]).collect();
        self.last.pop_front()
    }
}

impl Channel {
    fn piece(&mut self) -> Option<String> {
        let bytes = self.unsent.split_to(self.unsent.len().min(MAX_PIECE));
        text(&self.characters.add(&bytes))
    }

    /// What stands for a last character that was never finished.
    fn rest(&mut self) -> Option<String> {
        text(&std::mem::take(&mut self.characters).finish())
    }
}

/// Bytes that are not UTF-8 become U+FFFD.
fn text(bytes: &[u8]) -> Option<String> {
    (!bytes.is_empty()).then(|| String::from_utf8_lossy(bytes).into_owned())
}
