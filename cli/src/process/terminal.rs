//! The user's terminal.

use std::io;

use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use towline_shared::process::Pty;

/// The terminal on standard input. Dropping this puts its modes back.
pub(crate) struct Terminal(Termios);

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
