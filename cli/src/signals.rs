//! Catching the signals that end a command, so that it can restore a terminal or cancel a turn.

use std::io;

use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// The signals that would end the process without running any `Drop`.
pub(crate) struct ExitSignals(Vec<(SignalKind, Signal)>);

impl ExitSignals {
    pub(crate) fn listen() -> io::Result<Self> {
        let kinds = [
            SignalKind::interrupt(),
            SignalKind::terminate(),
            SignalKind::hangup(),
            SignalKind::quit(),
        ];
        // Under `nohup`, or in the background of a script, some are to be ignored.
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let ignored = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok())
            .unwrap_or(0);
        let heeded = kinds.into_iter().filter(|&kind| {
            kind == SignalKind::terminate() || ignored >> (kind.as_raw_value() - 1) & 1 == 0
        });
        heeded
            .map(|kind| Ok((kind, signal(kind)?)))
            .collect::<io::Result<_>>()
            .map(Self)
    }

    pub(crate) async fn next(&mut self) -> SignalKind {
        let index = select_all(self.0.iter_mut().map(|(_, signal)| Box::pin(signal.recv())))
            .await
            .1;
        self.0[index].0
    }
}
