//! `eow@openssh.com`: OpenSSH's client can no longer write a session's output, as in `ssh box yes | head`.
//!
//! The client then goes on granting window and discards what comes, so nothing else shows it. russh
//! has no callback for this request. It only logs a warning, on the connection's task and without
//! the channel. So the warning is caught here, and counts when only one session can have sent it.

use std::collections::HashMap;
use std::sync::Arc;

use log::{LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;
use russh::ChannelId;
use russh::server::Session;
use tokio::sync::Notify;

const WARNING: &str = "unknown channel request eow@openssh.com";

tokio::task_local! {
    static SESSIONS: Sessions;
}

/// The session channels of one connection from which the request may still come.
#[derive(Clone, Default)]
pub(super) struct Sessions(Arc<Mutex<HashMap<ChannelId, Arc<Stdout>>>>);

/// One channel's standard output.
#[derive(Default)]
pub(super) struct Stdout {
    unwanted: Notify,
}

struct Warnings;

/// Takes the place of the `log` crate's logger, which Towline's own log does not use.
pub(super) fn listen() {
    if log::set_logger(&Warnings).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
}

impl Sessions {
    /// Runs the connection's `protocol`, whose warnings are then about these sessions.
    pub(super) fn watch<F: Future>(self, protocol: F) -> impl Future<Output = F::Output> {
        SESSIONS.scope(self, protocol)
    }

    pub(super) fn add(&self, id: ChannelId, stdout: &Arc<Stdout>, connection: &Session) {
        let mut sessions = self.0.lock();
        // After a channel's task has ended, russh takes its requests until it has sent the close.
        sessions.retain(|id, stdout| {
            Arc::strong_count(stdout) > 1 || connection.max_packet_size(id) > 0
        });
        sessions.insert(id, stdout.clone());
    }

    pub(super) fn remove(&self, id: ChannelId) {
        self.0.lock().remove(&id);
    }

    /// Even a silent session may have sent it: a `ControlMaster` does for each client that dies.
    fn end_one(&self) {
        let mut sessions = self.0.lock();
        if sessions.len() == 1 {
            sessions
                .drain()
                .for_each(|(_, it)| it.unwanted.notify_one());
        }
    }
}

impl Stdout {
    /// Returns once, when the client has said that it takes no more. Safe to cancel.
    pub(super) async fn unwanted(&self) {
        self.unwanted.notified().await;
    }
}

impl Log for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("russh::server")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) && record.args().to_string() == WARNING {
            let _ = SESSIONS.try_with(Sessions::end_one);
        }
    }

    fn flush(&self) {}
}
