//! How a process of the table waits for those who read its output.

use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};

use super::table::Process;

/// How long a process waits for attached readers that have all stopped, before it leaves them behind.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);

/// How long after its start a process waits for a first reader, rather than drop output. Whoever
/// started it needs that time to attach.
const FIRST_READER_WAIT: Duration = Duration::from_secs(2);

/// Those who are attached.
#[derive(Default)]
pub(super) struct Readers {
    pub(super) count: usize,
    /// How far the fastest has read.
    pub(super) furthest: u64,
    /// Whether anyone has attached or polled yet.
    pub(super) has_been_read: bool,
    /// The position of each that is never left behind.
    pub(super) lossless: Vec<u64>,
}

pub(super) struct Pace {
    first_reader_due: Instant,
    /// Where the readers stood when the wait for them last timed out.
    left_behind: Option<u64>,
}

impl Readers {
    /// Forgets one lossless reader that was at `position`.
    pub(super) fn release(&mut self, position: Option<u64>) {
        if let Some(index) = self.lossless.iter().position(|&it| Some(it) == position) {
            self.lossless.swap_remove(index);
        }
    }
}

impl Pace {
    pub(super) fn new() -> Self {
        Self {
            first_reader_due: Instant::now() + FIRST_READER_WAIT,
            left_behind: None,
        }
    }

    /// Returns when more output may be logged.
    pub(super) async fn keep(&mut self, process: &Process) {
        let (end, lead, safe_lead) = {
            let log = process.log.borrow();
            (log.end(), log.lead(), log.safe_lead())
        };
        let mut readers = process.readers.subscribe();
        if end > lead && Instant::now() < self.first_reader_due {
            let first = readers.wait_for(|it| it.has_been_read);
            let _ = timeout_at(self.first_reader_due, first).await;
        }
        let wait = async {
            // While even the fastest is over `lead` behind, so that one who keeps reading loses nothing.
            loop {
                let Readers {
                    count, furthest, ..
                } = *readers.borrow_and_update();
                let is_near = end.saturating_sub(furthest) <= lead;
                if count == 0 || is_near || self.left_behind == Some(furthest) {
                    break;
                }
                if timeout(STALL_TIMEOUT, readers.changed()).await.is_err() {
                    self.left_behind = Some(furthest);
                }
            }
            let are_near = |it: &Readers| it.lossless.iter().all(|at| at + safe_lead >= end);
            let _ = readers.wait_for(are_near).await;
        };
        // A kill leaves only what the pipes hold, and a stalled reader must not hide the exit.
        process.controls.killed.run_until_cancelled(wait).await;
    }
}
