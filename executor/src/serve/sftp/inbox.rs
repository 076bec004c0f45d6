//! The requests that have arrived and are not answered yet.

use std::io::{self, Read};

use tokio::io::{AsyncRead, AsyncReadExt};
use towline_shared::budget::Share;

use super::{BATCH, request};
use crate::chunks::{self, SMALL};
use crate::memory::{Spool, Spooled};

pub(super) struct Inbox {
    /// It is small unless a long packet is at its front.
    buffer: Vec<u8>,
    share: Share,
    /// A long packet for which the budget had no room. It comes before the buffer.
    spooled: Option<Spooled>,
}

impl Inbox {
    pub(super) fn new() -> Self {
        Self {
            buffer: Vec::new(),
            share: chunks::budget().nothing(),
            spooled: None,
        }
    }

    /// Waits for a whole packet. Returns `false` if the client has ended its side between packets.
    pub(super) async fn fill(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<bool> {
        while request::whole_packet(&self.buffer)?.is_none() {
            let size = request::packet_size(&self.buffer)?.unwrap_or_default();
            let capacity = if size > SMALL { BATCH } else { SMALL };
            if !self.share.try_resize(capacity - SMALL) {
                self.spooled = Some(self.spool(size, stream).await?);
                break;
            }
            self.buffer.shrink_to(capacity);
            self.buffer.reserve_exact(capacity - self.buffer.len());
            match stream.read_buf(&mut self.buffer).await? {
                0 if self.buffer.is_empty() => return Ok(false),
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                _ => {}
            }
        }
        Ok(true)
    }

    /// Hands the whole packets to `answer`, for as long as it returns `true`. It blocks.
    pub(super) fn take(&mut self, mut answer: impl FnMut(&[u8]) -> bool) -> io::Result<()> {
        if let Some(mut spooled) = self.spooled.take() {
            let mut packet = Vec::with_capacity(spooled.len() as usize);
            spooled.read_to_end(&mut packet)?;
            answer(&packet);
            return Ok(());
        }
        let (mut taken, mut wants_more) = (0, true);
        while wants_more && let Ok(Some(size)) = request::whole_packet(&self.buffer[taken..]) {
            wants_more = answer(&self.buffer[taken..][..size]);
            taken += size;
        }
        self.buffer.drain(..taken);
        Ok(())
    }

    /// Takes the packet of `size` bytes whose start is all that the buffer holds.
    async fn spool(
        &mut self,
        size: usize,
        stream: &mut (impl AsyncRead + Unpin),
    ) -> io::Result<Spooled> {
        let mut spool = Spool::new();
        spool.push(std::mem::take(&mut self.buffer).into()).await?;
        while spool.len() < size as u64 {
            let mut piece = vec![0; SMALL.min(size - spool.len() as usize)];
            stream.read_exact(&mut piece).await?;
            spool.push(piece.into()).await?;
        }
        Ok(spool.finish())
    }
}
