//! Every stream of one connection, with no I/O. Streams read and write its queues, and the driver
//! gives it the frames that arrive and asks it for those to send.
//!
//! It speaks yamux. Whatever a peer may send has room here, so the connection is always being read:
//! a stalled stream holds up no other, and two busy ends cannot wait for each other.

mod receiving;
mod sending;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use tokio::time::Instant;

use super::control::{self, Message};
use super::frame::{ACK, SYN};
use super::pace::{Pacer, SMALL};
use super::queue::Queue;
use super::window::{NARROW, WIDE, Window};
use super::{Buffers, Ending, FRAME_SIZE, Flow, MAX_STREAMS, wake};

/// What the streams that have bulk data may have queued together, in equal parts.
const SEND_QUEUE: usize = 1024 * 1024;

/// The bounds of such a part.
const LEAST_QUEUED: usize = 2 * SMALL;
const MOST_QUEUED: usize = 4 * FRAME_SIZE;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Opens,
    Accepts,
}

pub(super) struct Mux {
    role: Role,
    /// What a new stream may receive, and what it may send.
    first_window: usize,
    first_credit: usize,
    buffers: Arc<Buffers>,
    slots: BTreeMap<u32, Box<Slot>>,
    /// The newest stream that was opened here.
    newest: u32,
    /// The streams that have something small to say, and those that take turns with bulk data.
    prompt: VecDeque<u32>,
    bulk: VecDeque<u32>,
    pacer: Pacer,
    /// The latest ping, until it is answered.
    ping: Option<u32>,
    driver: Option<Waker>,
    /// Why the driver must stop.
    ending: Option<Ending>,
    has_ended: bool,
}

/// One stream. It stays until it has been dropped and all that it wrote has been sent.
struct Slot {
    incoming: Queue,
    window: Window,
    /// The limit that the peer knows of.
    announced: u64,
    outgoing: Queue,
    /// What the peer allows beyond `outgoing`.
    credit: usize,
    /// [`SYN`] or [`ACK`], until it has been sent.
    greeting: u16,
    in_prompt: bool,
    in_bulk: bool,
    /// It has sent bulk data, or is the control stream, so its small writes are not interactive.
    is_background: bool,
    is_reset: bool,
    is_dropped: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Mux {
    pub(super) fn new(role: Role, flow: Flow, buffers: Arc<Buffers>) -> Self {
        let of_acceptor = if flow == Flow::Frugal { NARROW } else { WIDE };
        let (first_window, first_credit) = match role {
            Role::Opens => (WIDE, of_acceptor),
            Role::Accepts => (of_acceptor, WIDE),
        };
        let mut mux = Self {
            role,
            first_window,
            first_credit,
            buffers,
            slots: BTreeMap::new(),
            newest: control::STREAM,
            prompt: VecDeque::new(),
            bulk: VecDeque::new(),
            pacer: Pacer::new(),
            ping: None,
            driver: None,
            ending: None,
            has_ended: false,
        };
        mux.add(control::STREAM).is_background = true;
        // On an empty link, so that the round trip is known before any queue forms.
        let mark = mux.pacer.probe(Instant::now());
        mux.tell(Message::Probe(mark));
        mux
    }

    /// The ID of a new stream, which the peer hears of with its first bytes.
    pub(super) fn open(&mut self) -> Option<u32> {
        match self.newest.checked_add(2) {
            _ if self.has_ended => {}
            // Only streams that were dropped with data unsent can bring it so far.
            _ if self.slots.len() >= 4 * MAX_STREAMS => self.fail("the peer takes no data"),
            None => self.fail("the streams' IDs are used up"),
            Some(id) => {
                self.newest = id;
                self.add(id);
                return Some(id);
            }
        }
        None
    }

    /// The stream's next bytes, or `None` once it was reset or the connection has ended.
    pub(super) fn poll_read(&mut self, id: u32, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let Some(slot) = self.slots.get_mut(&id) else {
            return Poll::Ready(None);
        };
        let Some(chunk) = slot.incoming.pop(usize::MAX) else {
            if slot.is_reset {
                return Poll::Ready(None);
            }
            slot.reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        if slot.window.note_read(chunk.len()) && !slot.is_reset {
            self.schedule(id);
        }
        Poll::Ready(Some(chunk))
    }

    /// `add` puts no more than it is told on the stream's queue, and says how much.
    pub(super) fn poll_write(
        &mut self,
        id: u32,
        cx: &mut Context<'_>,
        add: impl FnOnce(&mut Queue, usize) -> usize,
    ) -> Poll<io::Result<usize>> {
        let part = self.queue_part();
        let Some(slot) = self.slots.get_mut(&id).filter(|slot| !slot.is_reset) else {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        };
        let room = slot.room(part);
        if room == 0 {
            slot.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let count = add(&mut slot.outgoing, room);
        slot.credit -= count;
        if !slot.in_bulk && count > 0 {
            self.schedule(id);
        }
        Poll::Ready(Ok(count))
    }

    pub(super) fn is_reset(&self, id: u32) -> bool {
        self.slots.get(&id).is_none_or(|slot| slot.is_reset)
    }

    /// The stream was dropped. What it wrote still goes out, and then its reset.
    pub(super) fn close(&mut self, id: u32) {
        let Some(slot) = self.slots.get_mut(&id) else {
            return;
        };
        if slot.is_reset || slot.greeting == SYN {
            self.slots.remove(&id);
            // Or a peer that reads nothing could make the two lists grow without end.
            if self.prompt.len() + self.bulk.len() > 4 * self.slots.len() {
                self.prompt.retain(|id| self.slots.contains_key(id));
                self.bulk.retain(|id| self.slots.contains_key(id));
            }
            return;
        }
        slot.is_dropped = true;
        slot.incoming = Queue::default();
        self.schedule(id);
    }

    /// Queues a message on the control stream.
    pub(super) fn tell(&mut self, message: Message) {
        let slot = self.slots.get_mut(&control::STREAM);
        match slot.filter(|slot| slot.room(MOST_QUEUED) >= Message::SIZE) {
            Some(slot) => {
                slot.outgoing.push_small(&message.encode());
                slot.credit -= Message::SIZE;
                self.schedule(control::STREAM);
            }
            None => self.fail("the peer overran the control stream"),
        }
    }

    /// Why the driver must stop. Until then it is woken when there is something to send.
    pub(super) fn poll_ending(&mut self, cx: &mut Context<'_>) -> Poll<Ending> {
        if let Some(ending) = self.ending.take() {
            return Poll::Ready(ending);
        }
        self.driver = Some(cx.waker().clone());
        Poll::Pending
    }

    /// The driver is at work, and will look for something to send before it rests.
    pub(super) fn stop_waking(&mut self) {
        self.driver = None;
    }

    /// The connection is gone. Streams can still read what has arrived.
    pub(super) fn end(&mut self) {
        self.has_ended = true;
        self.slots.retain(|_, slot| !slot.is_dropped);
        self.slots.values_mut().for_each(|slot| slot.reset());
    }

    fn add(&mut self, id: u32) -> &mut Slot {
        let window = Window::new(self.first_window, &self.buffers.receiving);
        self.slots.entry(id).or_insert(Box::new(Slot {
            incoming: Queue::default(),
            announced: window.limit(),
            window,
            outgoing: Queue::default(),
            credit: self.first_credit,
            greeting: if self.role == Role::Opens { SYN } else { ACK },
            in_prompt: false,
            in_bulk: false,
            is_background: false,
            is_reset: false,
            is_dropped: false,
            reader: None,
            writer: None,
        }))
    }

    /// Has the driver look at the stream.
    fn schedule(&mut self, id: u32) {
        if let Some(slot) = self.slots.get_mut(&id).filter(|slot| !slot.in_prompt) {
            slot.in_prompt = true;
            self.prompt.push_back(id);
            wake(&mut self.driver);
        }
    }

    fn queue_part(&self) -> usize {
        let senders = 1 + self.prompt.len() + self.bulk.len();
        (SEND_QUEUE / senders).clamp(LEAST_QUEUED, MOST_QUEUED)
    }

    fn fail(&mut self, cause: &str) {
        self.stop(Ending::Broken(cause.to_owned()));
    }

    fn stop(&mut self, ending: Ending) {
        self.ending.get_or_insert(ending);
        wake(&mut self.driver);
    }
}

impl Slot {
    /// What may be written now, with `part` of the send queue.
    fn room(&self, part: usize) -> usize {
        self.credit.min(part.saturating_sub(self.outgoing.len()))
    }

    fn reset(&mut self) {
        self.is_reset = true;
        self.outgoing = Queue::default();
        wake(&mut self.reader);
        wake(&mut self.writer);
    }
}
