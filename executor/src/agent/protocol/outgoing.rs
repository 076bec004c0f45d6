//! An agent's input, whose large parts are read from disk as it is written.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;
use towline_shared::api::agent::Attachment;

use crate::agent::session::Failure;
use crate::agent::text::{Json, Rope, Source, Text};
use crate::users::User;

/// A file as base64.
struct Encoded {
    path: PathBuf,
    size: u64,
}

pub(super) fn base64_of(attachment: &Attachment) -> Text {
    let (path, size) = (attachment.path.clone(), attachment.size);
    let encoded = Arc::new(Encoded { path, size });
    Text::from_escaped(Rope::of(encoded, 0..size.div_ceil(3) * 4))
}

impl Source for Encoded {
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        // Whole groups of three bytes, which give four symbols each.
        let start = offset / 4 * 3;
        let end = (offset + buffer.len() as u64).div_ceil(4) * 3;
        let mut bytes = vec![0; (end.min(self.size) - start) as usize];
        User::default()
            .run(|| File::open(&self.path))?
            .fill(&mut bytes, start)?;
        let symbols = BASE64_STANDARD.encode(bytes).into_bytes();
        buffer.copy_from_slice(&symbols[(offset % 4) as usize..][..buffer.len()]);
        Ok(())
    }
}

/// As [`send`].
pub(super) async fn send_line(line: Json, agent: &mut Sender) -> Result<bool, Failure> {
    send(Rope::from(line).then("\n").chunks(), agent).await
}

/// `false` if the agent has closed its input. That is no failure: it may answer without reading
/// everything, and if it has died, its exit says more.
pub(super) async fn send(
    chunks: impl Stream<Item = io::Result<Bytes>>,
    agent: &mut Sender,
) -> Result<bool, Failure> {
    let mut chunks = pin!(chunks);
    let unread = |cause| Failure::Agent(format!("cannot read the input for the agent: {cause}"));
    while let Some(chunk) = chunks.try_next().await.map_err(unread)? {
        if agent.write_all(&chunk).await.is_err() {
            return Ok(false);
        }
    }
    Ok(true)
}
