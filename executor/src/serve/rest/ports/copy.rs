//! Copying between a caller and a port.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::time::timeout;

use crate::chunks::{Room, SMALL};

pub(super) const COPY_SIZE: usize = SMALL;

/// For bulk data, while the budget has room. Each write is a system call, and wakes the reader.
const LARGE: usize = 128 * 1024;

/// A connection that is quiet for this long gives its room back.
const LARGE_KEPT: Duration = Duration::from_millis(100);

/// Copies both ways until both have ended. `false` means that one side broke off.
pub(super) async fn join(
    a: &mut (impl AsyncRead + AsyncWrite + Unpin + Send),
    b: &mut (impl AsyncRead + AsyncWrite + Unpin + Send),
) -> bool {
    let ((mut from_a, mut to_a), (mut from_b, mut to_b)) = (split(a), split(b));
    tokio::try_join!(copy(&mut from_a, &mut to_b), copy(&mut from_b, &mut to_a)).is_ok()
}

async fn copy(
    from: &mut (dyn AsyncRead + Unpin + Send),
    to: &mut (dyn AsyncWrite + Unpin + Send),
) -> io::Result<()> {
    let (mut buffer, mut room) = (Vec::with_capacity(COPY_SIZE), None);
    loop {
        let read = from.read_buf(&mut buffer);
        let read = match room {
            None => Ok(read.await),
            Some(_) => timeout(LARGE_KEPT, read).await,
        };
        if read.ok().transpose()? == Some(0) {
            break;
        }
        to.write_all(&buffer).await?;
        to.flush().await?;
        room = match buffer.len() < COPY_SIZE {
            true => None,
            false => room.or_else(|| Room::try_large(LARGE)),
        };
        buffer.clear();
        let size = room.as_ref().map_or(COPY_SIZE, Room::size);
        if buffer.capacity() != size {
            buffer = Vec::with_capacity(size);
        }
    }
    to.shutdown().await
}
