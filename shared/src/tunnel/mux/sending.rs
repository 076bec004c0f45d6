//! Which frame goes next: whatever is small, and then bulk data by turns, as the pacer allows.

use tokio::time::Instant;

use super::{Mux, Slot};
use crate::tunnel::control::{self, Message};
use crate::tunnel::frame::{ACK, DATA, Header, PING, RST, SYN, WINDOW_UPDATE};
use crate::tunnel::pace::SMALL;
use crate::tunnel::queue::Queue;
use crate::tunnel::wake;

impl Mux {
    /// Adds frames to `out` until it holds `batch` bytes, or nothing more may go.
    pub(in crate::tunnel) fn fill(&mut self, out: &mut Queue, batch: usize) {
        if let Some(ping) = self.ping.take() {
            out.push_small(&Header::new(PING, ACK, 0, ping as usize).encode());
        }
        if self.is_drained() {
            return;
        }
        let now = Instant::now();
        while out.len() < batch {
            if self.pacer.wants_probe(!self.bulk.is_empty(), now) {
                let mark = self.pacer.probe(now);
                self.tell(Message::Probe(mark));
            }
            if let Some(id) = self.prompt.pop_front() {
                self.send_small(id, out, now);
            } else if let Some(piece) = self.pacer.next_piece(now)
                && let Some(id) = self.bulk.pop_front()
            {
                self.send_bulk(id, piece, out, now);
            } else {
                break;
            }
        }
    }

    /// Whether all that the streams have written has been handed over.
    pub(in crate::tunnel) fn is_drained(&self) -> bool {
        self.prompt.is_empty() && self.bulk.is_empty()
    }

    fn send_small(&mut self, id: u32, out: &mut Queue, now: Instant) {
        let Some(slot) = self.slots.get_mut(&id).filter(|slot| !slot.is_reset) else {
            return;
        };
        slot.in_prompt = false;
        let size = slot.outgoing.len();
        if size > SMALL && id != control::STREAM && !slot.in_bulk {
            (slot.in_bulk, slot.is_background) = (true, true);
            self.bulk.push_back(id);
        } else if size > 0 && !slot.in_bulk {
            slot.send_data(id, size, out);
            self.pacer.note_sent(size, !slot.is_background, now);
            wake(&mut slot.writer);
        }
        let credit = slot.window.limit() - slot.announced;
        if credit > 0 || slot.greeting == ACK {
            slot.announced += credit;
            slot.send_header(WINDOW_UPDATE, id, credit as usize, out);
        }
        if slot.is_dropped && slot.outgoing.is_empty() {
            debug_assert_ne!(slot.greeting, SYN);
            out.push_small(&Header::new(DATA, RST, id, 0).encode());
            self.slots.remove(&id);
        }
    }

    fn send_bulk(&mut self, id: u32, piece: usize, out: &mut Queue, now: Instant) {
        let part = self.queue_part();
        let Some(slot) = self.slots.get_mut(&id).filter(|slot| !slot.is_reset) else {
            return;
        };
        let size = slot.outgoing.len().min(piece);
        slot.send_data(id, size, out);
        self.pacer.note_sent(size, false, now);
        if slot.outgoing.len() <= part / 2 {
            wake(&mut slot.writer);
        }
        slot.in_bulk = !slot.outgoing.is_empty();
        if slot.in_bulk {
            self.bulk.push_back(id);
        } else if slot.is_dropped {
            self.schedule(id);
        }
    }
}

impl Slot {
    fn send_header(&mut self, kind: u8, id: u32, length: usize, out: &mut Queue) {
        let flags = std::mem::take(&mut self.greeting);
        out.push_small(&Header::new(kind, flags, id, length).encode());
    }

    fn send_data(&mut self, id: u32, size: usize, out: &mut Queue) {
        self.send_header(DATA, id, size, out);
        out.extend(self.outgoing.drain(size));
    }
}
