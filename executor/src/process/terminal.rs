//! Our end of a pseudo-terminal.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;

use nix::unistd::Pid;
use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, InputModes, OptionalActions, Winsize};
use towline_shared::process::Pty;

use super::modes;

pub(super) struct Terminal(OwnedFd);

impl Terminal {
    /// The terminal, and the device to give the child.
    pub(super) fn open(settings: &Pty) -> io::Result<(Self, OwnedFd)> {
        let open = || {
            let terminal = Self(pty::openpt(
                OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC,
            )?);
            pty::unlockpt(&terminal.0)?;
            let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
            let device =
                rustix::fs::open(pty::ptsname(&terminal.0, Vec::new())?, flags, Mode::empty())?;
            let mut attributes = termios::tcgetattr(&device)?;
            attributes.input_modes.insert(InputModes::IUTF8);
            modes::apply(&settings.modes, &mut attributes);
            termios::tcsetattr(&device, OptionalActions::Now, &attributes)?;
            terminal.resize(settings.cols, settings.rows)?;
            rustix::io::Result::Ok((terminal, device))
        };
        open().map_err(|cause| {
            io::Error::other(format!(
                "cannot open a terminal (is /dev/pts mounted?): {cause}"
            ))
        })
    }

    /// Such as `/dev/pts/3`.
    pub(super) fn device_name(&self) -> io::Result<OsString> {
        let name = pty::ptsname(&self.0, Vec::new())?;
        Ok(OsString::from_vec(name.into_bytes()))
    }

    pub(super) fn duplicate(&self) -> io::Result<OwnedFd> {
        self.0.try_clone()
    }

    pub(super) fn resize(&self, cols: u16, rows: u16) -> rustix::io::Result<()> {
        termios::tcsetwinsize(
            &self.0,
            Winsize {
                ws_row: rows,
                ws_col: cols,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
        )
    }

    /// The process group that has the keyboard.
    pub(super) fn foreground(&self) -> Option<Pid> {
        termios::tcgetpgrp(&self.0)
            .ok()
            .map(|group| Pid::from_raw(group.as_raw_pid()))
    }
}
