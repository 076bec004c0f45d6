//! Our ends of a child's input and output.

use std::io;
use std::os::fd::OwnedFd;
use std::pin::pin;

use bytes::Bytes;
use futures_util::TryStreamExt;
use rustix::buffer::spare_capacity;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio_util::sync::CancellationToken;

use crate::memory::Spooled;
use crate::task;

/// What a pipe holds by default.
pub(super) const READ_SIZE: usize = 64 * 1024;

/// No pipe holds more, so anything beyond it after the exit comes from a process left in the background.
const MAX_DRAIN: usize = 1024 * 1024;

const CTRL_D: u8 = 4;

/// Standard output or standard error, until its end.
#[derive(Default)]
pub(super) struct Source {
    pipe: Option<Receiver>,
    drained: usize,
    /// Closes our end, from any task.
    pub(super) closer: CancellationToken,
}

/// A child's standard input.
#[derive(Default)]
pub(super) struct Input {
    pipe: Option<Sender>,
    is_terminal: bool,
    is_within_line: bool,
}

impl Source {
    pub(super) fn new(fd: impl Into<OwnedFd>) -> io::Result<Self> {
        let fd = fd.into();
        rustix::io::ioctl_fionbio(&fd, true)?;
        Ok(Self {
            pipe: Some(Receiver::from_owned_fd_unchecked(fd)?),
            ..Self::default()
        })
    }

    /// The next bytes, or `None` once the other end is closed, which a terminal says with an error.
    /// Safe to cancel.
    pub(super) async fn read(&mut self) -> Option<Bytes> {
        let reading = read(self.pipe.as_ref()?);
        let bytes = self.closer.run_until_cancelled(reading).await.flatten();
        if bytes.is_none() {
            self.pipe = None;
        }
        bytes
    }

    /// What the child wrote before its exit. After `None` it gives no more.
    pub(super) fn drain(&mut self) -> Option<Bytes> {
        let pipe = self.pipe.as_ref().filter(|_| self.drained < MAX_DRAIN)?;
        match read_now(pipe) {
            Ok(bytes) if !bytes.is_empty() => {
                self.drained += bytes.len();
                return Some(bytes);
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.drained = MAX_DRAIN,
            _ => self.pipe = None,
        }
        None
    }

    pub(super) fn is_open(&self) -> bool {
        self.pipe.is_some()
    }

    /// Closing the pipe would kill a background process with SIGPIPE at its next write.
    pub(super) fn discard(&mut self) {
        if let Some(pipe) = self.pipe.take()
            && tokio::runtime::Handle::try_current().is_ok()
        {
            task::spawn(async move { while read(&pipe).await.is_some() {} });
        }
    }
}

impl Input {
    pub(super) fn pipe(pipe: Sender) -> Self {
        Self {
            pipe: Some(pipe),
            ..Self::default()
        }
    }

    pub(super) fn terminal(terminal: Sender) -> Self {
        Self {
            pipe: Some(terminal),
            is_terminal: true,
            is_within_line: false,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.pipe.is_some()
    }

    /// What a child no longer reads is discarded.
    pub(super) async fn write(&mut self, bytes: &[u8]) {
        if let Some(last) = bytes.last() {
            self.is_within_line = !matches!(*last, b'\n' | b'\r' | CTRL_D);
        }
        if let Some(pipe) = &mut self.pipe
            && pipe.write_all(bytes).await.is_err()
        {
            self.pipe = None;
        }
    }

    /// As [`write`](Self::write). It fails only if `bytes` cannot be read.
    pub(super) async fn copy(&mut self, bytes: Spooled) -> io::Result<()> {
        let mut chunks = pin!(bytes.chunks());
        while let Some(chunk) = chunks.try_next().await? {
            self.write(&chunk).await;
        }
        Ok(())
    }

    /// A terminal stays open, and gets Ctrl-D. Within a line it gets two, since the first only hands
    /// that line to the reader.
    pub(super) async fn close(&mut self) {
        match self.is_terminal {
            true if self.is_within_line => self.write(&[CTRL_D; 2]).await,
            true => self.write(&[CTRL_D]).await,
            false => self.pipe = None,
        }
    }
}

async fn read(pipe: &Receiver) -> Option<Bytes> {
    loop {
        // A flood is always ready, and must still leave the tunnel its turn.
        tokio::task::consume_budget().await;
        pipe.readable().await.ok()?;
        match pipe.try_io(|| read_now(pipe)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            read => return read.ok().filter(|bytes| !bytes.is_empty()),
        }
    }
}

fn read_now(pipe: &Receiver) -> io::Result<Bytes> {
    let mut bytes = Vec::with_capacity(READ_SIZE);
    rustix::io::read(pipe, spare_capacity(&mut bytes))?;
    bytes.shrink_to_fit();
    Ok(bytes.into())
}
