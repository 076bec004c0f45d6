//! Our ends of a child's input and output.

use std::io;
use std::os::fd::OwnedFd;

use bytes::Bytes;
use rustix::buffer::spare_capacity;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::{Receiver, Sender};

/// What a pipe holds by default.
const READ_SIZE: usize = 64 * 1024;

/// The most that is read from a pipe after the exit. No pipe holds more, so anything beyond it comes
/// from a process left in the background, which must not hold up the exit.
const MAX_DRAIN: usize = 1024 * 1024;

/// Standard output or standard error, until its end.
#[derive(Default)]
pub(super) struct Source {
    pipe: Option<Receiver>,
    drained: usize,
}

/// A child's standard input.
#[derive(Default)]
pub(super) struct Input {
    pipe: Option<Sender>,
    is_terminal: bool,
}

impl Source {
    pub(super) fn new(fd: impl Into<OwnedFd>) -> io::Result<Self> {
        let fd = fd.into();
        rustix::io::ioctl_fionbio(&fd, true)?;
        Ok(Self {
            pipe: Some(Receiver::from_owned_fd_unchecked(fd)?),
            drained: 0,
        })
    }

    /// The next bytes, or `None` once the other end is closed, which a terminal says with an error.
    /// Safe to cancel.
    pub(super) async fn read(&mut self) -> Option<Bytes> {
        let bytes = read(self.pipe.as_ref()?).await;
        if bytes.is_none() {
            self.pipe = None;
        }
        bytes
    }

    /// What the child wrote before its exit.
    pub(super) fn drain(&mut self) -> Option<Bytes> {
        let pipe = self.pipe.take()?;
        let waiting = (self.drained < MAX_DRAIN)
            .then(|| read_now(&pipe).ok())
            .flatten();
        let Some(bytes) = waiting.filter(|bytes| !bytes.is_empty()) else {
            // Closing the pipe would kill a background process with SIGPIPE at its next write.
            tokio::spawn(async move { while read(&pipe).await.is_some() {} });
            return None;
        };
        self.drained += bytes.len();
        self.pipe = Some(pipe);
        Some(bytes)
    }
}

impl Input {
    pub(super) fn pipe(pipe: Sender) -> Self {
        Self {
            pipe: Some(pipe),
            is_terminal: false,
        }
    }

    pub(super) fn terminal(terminal: Sender) -> Self {
        Self {
            pipe: Some(terminal),
            is_terminal: true,
        }
    }

    /// What a child no longer reads is discarded.
    pub(super) async fn write(&mut self, bytes: &[u8]) {
        if let Some(pipe) = &mut self.pipe
            && pipe.write_all(bytes).await.is_err()
        {
            self.pipe = None;
        }
    }

    /// A terminal stays open, and gets Ctrl-D.
    pub(super) async fn close(&mut self) {
        match self.is_terminal {
            true => self.write(b"\x04").await,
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
