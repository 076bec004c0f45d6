//! A file as a stream of chunks.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream};
use rustix::buffer::spare_capacity;
use towline_shared::tunnel::FRAME_SIZE;

use super::cached::{self, Medium};
use crate::chunks::{Allowance, Room, SMALL};
use crate::task::Task;
use crate::users::User;

/// A read from the disk changes threads twice, so it is large.
const DISK_CHUNK: u64 = 512 * 1024;

/// One from memory is small enough to be still in the processor's cache when it is encrypted, and
/// fills its frames exactly.
const CACHED_CHUNK: u64 = 4 * FRAME_SIZE as u64;

/// Takes what is in memory as it is needed. From the disk it reads one chunk ahead. Its chunks
/// are small while the budget is spent.
pub(crate) struct Reader {
    state: State,
    remaining: Option<u64>,
}

enum State {
    Holding(Bytes, Option<Unread>),
    Ready(Unread),
    Reading(Task<io::Result<State>>),
    /// For the reader to be done with the last small chunk.
    Waiting(BoxFuture<'static, Unread>),
    Done,
}

/// An open file, and the part of it that has not been read.
pub(super) struct Unread {
    file: File,
    /// Some files in `/proc` ask at each read who is reading.
    user: User,
    medium: Option<Medium>,
    position: u64,
    end: Option<u64>,
    allowance: Allowance,
}

impl Unread {
    /// At the start of `range`, or without one for all that the file turns out to hold.
    pub(super) fn new(
        file: File,
        user: User,
        medium: Option<Medium>,
        range: Option<Range<u64>>,
    ) -> Self {
        let (position, end) = range.map_or((0, None), |range| (range.start, Some(range.end)));
        Self {
            file,
            user,
            medium,
            position,
            end,
            allowance: Allowance::new(),
        }
    }

    /// Blocks for the first chunk, so that a small file takes no second trip to the disk's threads
    /// and an early error is still a refusal.
    pub(super) fn start(self) -> io::Result<Reader> {
        Ok(Reader {
            remaining: self.remaining(),
            state: self.read()?,
        })
    }

    /// The same without blocking, if the first chunk is in memory.
    pub(super) fn start_cached(self) -> Option<Reader> {
        Some(Reader {
            remaining: self.remaining(),
            state: self.read_cached().ok()?,
        })
    }

    fn remaining(&self) -> Option<u64> {
        self.end.map(|end| end - self.position)
    }

    fn read(self) -> io::Result<State> {
        let wanted = self
            .remaining()
            .map_or(DISK_CHUNK, |left| left.min(DISK_CHUNK)) as usize;
        if wanted == 0 {
            return Ok(State::Done);
        }
        let Some(room) = self.allowance.try_room(wanted) else {
            return Ok(self.wait());
        };
        let mut chunk = Vec::with_capacity(room.size());
        rustix::io::pread(&self.file, spare_capacity(&mut chunk), self.position)?;
        chunk.truncate(room.size());
        match (chunk.is_empty(), self.end) {
            (true, None) => Ok(State::Done),
            (true, Some(_)) => Err(io::Error::other("the file shrank while it was read")),
            (false, _) => Ok(self.past(room, chunk)),
        }
    }

    fn read_cached(self) -> Result<State, Self> {
        let Some((medium, left)) = self.medium.zip(self.remaining()) else {
            return Err(self);
        };
        let Some(room) = self.allowance.try_room(left.min(CACHED_CHUNK) as usize) else {
            return Ok(self.wait());
        };
        match cached::read(&self.file, medium, self.position, room.size()) {
            Some(chunk) => Ok(self.past(room, chunk)),
            None => Err(self),
        }
    }

    fn wait(self) -> State {
        State::Waiting(Box::pin(async move {
            self.allowance.room(SMALL).await;
            self
        }))
    }

    fn past(mut self, room: Room, chunk: Vec<u8>) -> State {
        self.position += chunk.len() as u64;
        State::Holding(
            room.fill(chunk),
            (self.remaining() != Some(0)).then_some(self),
        )
    }

    fn read_elsewhere(self) -> State {
        State::Reading(self.user.clone().spawn_blocking(move || self.read()))
    }
}

impl Reader {
    /// The bytes that are still to come, if the size is known.
    pub(crate) fn remaining(&self) -> Option<u64> {
        self.remaining
    }
}

impl Stream for Reader {
    type Item = io::Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let State::Reading(reading) = &mut self.state {
                let read = ready!(Pin::new(reading).poll(cx));
                self.state = State::Done;
                self.state = read.map_err(io::Error::from).flatten()?;
            }
            if let State::Waiting(waiting) = &mut self.state {
                self.state = State::Ready(ready!(waiting.poll_unpin(cx)));
            }
            match std::mem::replace(&mut self.state, State::Done) {
                State::Ready(unread) => {
                    self.state = unread.read_cached().unwrap_or_else(Unread::read_elsewhere)
                }
                State::Holding(chunk, unread) => {
                    self.state = match unread {
                        // On a local disk it is the kernel that reads ahead.
                        Some(unread) if unread.medium.is_some() => State::Ready(unread),
                        Some(unread) => unread.read_elsewhere(),
                        None => State::Done,
                    };
                    self.remaining = self.remaining.map(|left| left - chunk.len() as u64);
                    return Poll::Ready(Some(Ok(chunk)));
                }
                State::Reading(_) | State::Waiting(_) | State::Done => return Poll::Ready(None),
            }
        }
    }
}
