//! The user's terminal, and the signals that must not leave it changed.

use std::io;

use futures_util::future::select_all;
use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{Signal, SignalKind, signal};
use towline_shared::process::Pty;

/// The terminal on standard input. Dropping this puts its modes back.
pub(crate) struct Terminal(Termios);

/// The signals that would end the process without running any `Drop`.
pub(crate) struct Endings(Vec<(SignalKind, Signal)>);

impl Terminal {
    pub(super) fn raw() -> io::Result<Self> {
        Self::change(Termios::make_raw)
    }

    pub(crate) fn without_echo() -> io::Result<Self> {
        Self::change(|modes| {
            modes.local_modes = (modes.local_modes - LocalModes::ECHO) | LocalModes::ECHONL
        })
    }

    fn change(change: impl FnOnce(&mut Termios)) -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut modes = before.clone();
        change(&mut modes);
        tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
        Ok(Self(before))
    }

    pub(super) fn size() -> Pty {
        let size = tcgetwinsize(io::stdin())
            .ok()
            .filter(|size| size.ws_col > 0 && size.ws_row > 0);
        size.map_or_else(Pty::default, |size| Pty {
            cols: size.ws_col,
            rows: size.ws_row,
            modes: Vec::new(),
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

impl Endings {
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
