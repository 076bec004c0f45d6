//! What the frames that arrive do to the streams.

use bytes::{Buf, Bytes};
use tokio::time::Instant;

use super::{Mux, Role};
use crate::tunnel::control::{self, Message};
use crate::tunnel::frame::{ACK, FIN, GO_AWAY, Header, PING, RST, SYN, WINDOW_UPDATE};
use crate::tunnel::{Ending, MAX_STREAMS, wake};

/// A reset stream counts for as long as a slow disk holds up its handler.
const MAX_ACCEPTED: usize = 16 * MAX_STREAMS;

impl Mux {
    /// Takes in a frame, or one piece of its data. Returns whether it opened a stream.
    pub(in crate::tunnel) fn receive(
        &mut self,
        header: Header,
        data: Bytes,
    ) -> Result<bool, Ending> {
        let id = header.stream;
        match header.kind {
            GO_AWAY => return Err(Ending::Closed),
            PING if header.has(ACK) => return Ok(false),
            PING => {
                self.ping = Some(header.length);
                return Ok(false);
            }
            _ => {}
        }
        let is_new = self.admit(header)?;
        // A stream that was dropped here may still have frames on their way.
        let Some(slot) = self.slots.get_mut(&id).filter(|slot| !slot.is_reset) else {
            return Ok(false);
        };
        if header.kind == WINDOW_UPDATE {
            slot.credit = slot.credit.saturating_add(header.length as usize);
            wake(&mut slot.writer);
        } else if slot.window.note_received(data.len()).is_err() {
            return Err(broken("the peer overran a stream's window"));
        } else if !slot.is_dropped {
            slot.incoming.push(data);
            wake(&mut slot.reader);
        }
        // No stream is ever half closed, so either flag ends it.
        let is_last = header.has(FIN | RST);
        if is_last {
            slot.reset();
            if slot.is_dropped {
                self.close(id);
            }
        }
        if id == control::STREAM {
            self.obey()?;
            return if is_last {
                Err(Ending::Closed)
            } else {
                Ok(false)
            };
        }
        Ok(is_new)
    }

    fn admit(&mut self, header: Header) -> Result<bool, Ending> {
        let (id, is_first) = (header.stream, header.has(SYN));
        match self.role {
            Role::Opens if is_first || id > self.newest => {
                Err(broken("the executor opened a stream"))
            }
            Role::Accepts if is_first && id != control::STREAM => {
                if self.slots.contains_key(&id) || self.slots.len() >= MAX_ACCEPTED {
                    return Err(broken("the peer opened a stream twice, or too many"));
                }
                self.add(id);
                // The answer may be long in coming, and a peer may open only so many unacknowledged.
                self.schedule(id);
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    /// Acts on the control stream's messages.
    fn obey(&mut self) -> Result<(), Ending> {
        while let Some(message) = self.next_message() {
            match message {
                Message::Heartbeat => {}
                Message::Probe(mark) => self.tell(Message::Echo(mark)),
                Message::Echo(mark) => self.pacer.note_echo(mark, Instant::now()),
                Message::Goodbye(_) if self.role == Role::Opens => return Err(Ending::Closed),
                Message::Goodbye(goodbye) => return Err(Ending::Goodbye(goodbye)),
            }
        }
        Ok(())
    }

    fn next_message(&mut self) -> Option<Message> {
        let slot = self.slots.get_mut(&control::STREAM)?;
        let mut bytes = [0; Message::SIZE];
        slot.incoming.try_copy_to_slice(&mut bytes).ok()?;
        if slot.window.note_read(Message::SIZE) {
            self.schedule(control::STREAM);
        }
        Some(Message::decode(bytes))
    }
}

fn broken(cause: &str) -> Ending {
    Ending::Broken(cause.to_owned())
}
