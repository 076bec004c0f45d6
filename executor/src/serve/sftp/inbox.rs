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
    spooled: Option<Result<Spooled, Unkept>>,
}

/// A long request for which neither the budget nor a disk had room.
pub(super) struct Unkept {
    pub(super) id: u32,
    pub(super) cause: io::Error,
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
    pub(super) fn take(
        &mut self,
        mut answer: impl FnMut(Result<&[u8], Unkept>) -> bool,
    ) -> io::Result<()> {
        match self.spooled.take() {
            Some(Ok(mut spooled)) => {
                let mut packet = Vec::with_capacity(spooled.len() as usize);
                spooled.read_to_end(&mut packet)?;
                answer(Ok(&packet));
            }
            Some(Err(unkept)) => _ = answer(Err(unkept)),
            None => self.take_buffered(|packet| answer(Ok(packet))),
        }
        Ok(())
    }

    fn take_buffered(&mut self, mut answer: impl FnMut(&[u8]) -> bool) {
        let (mut taken, mut wants_more) = (0, true);
        while wants_more && let Ok(Some(size)) = request::whole_packet(&self.buffer[taken..]) {
            wants_more = answer(&self.buffer[taken..][..size]);
            taken += size;
        }
        self.buffer.drain(..taken);
    }

    /// Takes the packet of `size` bytes whose start is all that the buffer holds.
    async fn spool(
        &mut self,
        size: usize,
        stream: &mut (impl AsyncRead + Unpin),
    ) -> io::Result<Result<Spooled, Unkept>> {
        let mut start = std::mem::take(&mut self.buffer);
        while start.len() < request::HEADER_SIZE {
            start.push(stream.read_u8().await?);
        }
        let id = request::parse(&start[..request::HEADER_SIZE]).0;
        let (mut spool, mut left) = (Spool::new(), size - start.len());
        let mut kept = spool.push(start.into()).await;
        while left > 0 {
            let mut piece = vec![0; SMALL.min(left)];
            left -= stream.read_exact(&mut piece).await?;
            if kept.is_ok() {
                kept = spool.push(piece.into()).await;
            }
        }
        let kept = kept.map_err(|cause| Unkept { id, cause });
        Ok(kept.map(|()| spool.finish()))
    }
}
