//! An SFTP version 3 server, for the frontend's SSH channels.
//!
//! All the requests that have arrived go to a blocking thread in one hop, and the thread is given
//! back when they are answered. Meanwhile the stream's own buffers fill and drain, so the network
//! and the disk work at once.

mod attributes;
mod copy;
mod fields;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod handles;
mod listing;
mod paths;
mod reply;
mod request;
mod session;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;

use axum::Router;
use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use towline_shared::api::process::RAW_SFTP;
use towline_shared::websocket::RawUpgrade;

use self::handles::HandleBudget;
use self::reply::Replies;
use self::session::Session;
use super::rest::Serve;

/// The longest packet in either direction. OpenSSH's client takes no more.
const MAX_PACKET: usize = 256 * 1024;

/// The content of one read or write, which leaves room for the rest of its packet.
const MAX_DATA: usize = MAX_PACKET - 1024;

/// About how many bytes of requests go to a thread at once, and of replies come back.
const BATCH: usize = 512 * 1024;

pub(crate) fn routes(workspace: &Path) -> Router {
    let (workspace, budget) = (workspace.to_owned(), HandleBudget::of_this_process());
    let upgrade = async move |upgrade: RawUpgrade| {
        upgrade.then(|stream| async move {
            if let Err(error) = serve(stream, Session::new(workspace, budget)).await {
                tracing::info!(%error, "an SFTP session broke off");
            }
        })
    };
    Router::new().serve(&RAW_SFTP, upgrade)
}

/// Shuts `stream` down only when the client has ended its side and every request is answered.
async fn serve(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    mut session: Session,
) -> io::Result<()> {
    let (mut input, mut replies) = (BytesMut::new(), Replies::default());
    loop {
        while request::whole_packet(&input)?.is_none() {
            if input.capacity() - input.len() < MAX_PACKET {
                input.reserve(BATCH);
            }
            match stream.read_buf(&mut input).await? {
                0 if input.is_empty() => return stream.shutdown().await,
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                _ => {}
            }
        }
        let batch = move || {
            while replies.bytes().len() < BATCH
                && let Ok(Some(length)) = request::whole_packet(&input)
            {
                session.answer(&input.split_to(length), &mut replies);
            }
            (session, input, replies)
        };
        (session, input, replies) = tokio::task::spawn_blocking(batch).await?;
        stream.write_all(replies.bytes()).await?;
        stream.flush().await?;
        replies.clear();
    }
}
