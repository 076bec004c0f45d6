//! A file as a response body.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use rustix::buffer::spare_capacity;
use tokio::task::{JoinHandle, spawn_blocking};

/// Each read changes threads twice, so reads are large.
const CHUNK_SIZE: u64 = 256 * 1024;

/// Reads one chunk ahead of the one being sent.
pub(super) struct Reader {
    state: State,
    /// What is still to be sent, if the size is known.
    remaining: Option<u64>,
}

enum State {
    Holding(Bytes, Option<Cursor>),
    Reading(JoinHandle<io::Result<State>>),
    Done,
}

struct Cursor {
    file: File,
    position: u64,
    end: Option<u64>,
}

impl Reader {
    /// Reads `range`, or without one up to the end of the file. Blocks for the first chunk, so that
    /// a small file takes no second trip to the disk's threads and an early error is still a status.
    pub(super) fn start(file: File, range: Option<Range<u64>>) -> io::Result<Self> {
        let cursor = Cursor {
            file,
            position: range.as_ref().map_or(0, |range| range.start),
            end: range.as_ref().map(|range| range.end),
        };
        Ok(Self {
            state: cursor.read()?,
            remaining: range.map(|range| range.end - range.start),
        })
    }
}

impl Cursor {
    fn read(mut self) -> io::Result<State> {
        let wanted = self
            .end
            .map_or(CHUNK_SIZE, |end| CHUNK_SIZE.min(end - self.position));
        if wanted == 0 {
            return Ok(State::Done);
        }
        let mut chunk = Vec::with_capacity(wanted as usize);
        rustix::io::pread(&self.file, spare_capacity(&mut chunk), self.position)?;
        chunk.truncate(wanted as usize);
        self.position += chunk.len() as u64;
        match (chunk.is_empty(), self.end) {
            (true, None) => Ok(State::Done),
            (true, Some(_)) => Err(io::Error::other("the file shrank while it was read")),
            (false, end) => Ok(State::Holding(
                chunk.into(),
                (end != Some(self.position)).then_some(self),
            )),
        }
    }
}

impl Body for Reader {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if let State::Reading(reading) = &mut self.state {
            let read = ready!(Pin::new(reading).poll(cx));
            self.state = State::Done;
            self.state = read.map_err(io::Error::from).flatten()?;
        }
        let State::Holding(chunk, cursor) = std::mem::replace(&mut self.state, State::Done) else {
            return Poll::Ready(None);
        };
        if let Some(cursor) = cursor {
            self.state = State::Reading(spawn_blocking(move || cursor.read()));
        }
        self.remaining = self.remaining.map(|left| left - chunk.len() as u64);
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.remaining == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}
