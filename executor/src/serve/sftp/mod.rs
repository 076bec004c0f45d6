//! An SFTP version 3 server, for the frontend's SSH channels.
//!
//! All the requests that have arrived go to a blocking thread in one hop, and the thread is given
//! back when they are answered. Meanwhile the stream's own buffers fill and drain, so the network
//! and the disk work at once. While the budget is spent, long packets pass through spools.

mod attributes;
mod copy;
mod fields;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod handles;
mod inbox;
mod listing;
mod paths;
mod reply;
mod request;
mod session;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::path::Path;

use axum::Router;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use towline_shared::api::process::RAW_SFTP;
use towline_shared::websocket::RawUpgrade;

use self::handles::HandleBudget;
use self::inbox::{Inbox, Unkept};
use self::reply::Replies;
use self::session::Session;
use crate::chunks::{self, Room};
use crate::memory::Spool;
use crate::serve::Handlers;
use crate::users::User;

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
    Handlers::with(()).serve(&RAW_SFTP, upgrade).finish()
}

/// Shuts `stream` down only when the client has ended its side and every request is answered.
async fn serve(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    mut session: Session,
) -> io::Result<()> {
    let mut inbox = Inbox::new();
    while inbox.fill(&mut stream).await? {
        let batch = move || (answer(&mut session, &mut inbox), session, inbox);
        let replies;
        (replies, session, inbox) = User::default().spawn_blocking(batch).await?;
        let mut replies = replies?;
        while let Some(bytes) = replies.try_next().await? {
            stream.write_all(&bytes).await?;
        }
        stream.flush().await?;
    }
    stream.shutdown().await
}

/// The replies to one batch. It blocks.
fn answer(
    session: &mut Session,
    inbox: &mut Inbox,
) -> io::Result<BoxStream<'static, io::Result<Bytes>>> {
    let room = Room::try_large(BATCH + MAX_PACKET);
    let (mut replies, enough) = match &room {
        Some(room) => (Replies::with_capacity(room.size()), BATCH),
        None => (Replies::default(), chunks::SMALL),
    };
    inbox.take(|packet| {
        match packet {
            Ok(packet) => session.answer(packet, &mut replies),
            Err(Unkept { id, cause }) => replies.push(id, Err(cause)),
        }
        replies.bytes().len() < enough
    })?;
    if let Some(room) = room {
        return Ok(stream::iter([Ok(room.fill(replies.into_bytes()))]).boxed());
    }
    let mut spool = Spool::new();
    Ok(match spool.write_all(replies.bytes()) {
        Ok(()) => spool.finish().chunks().boxed(),
        // The requests have been carried out, so their replies go even if no disk has room.
        Err(_) => stream::iter([Ok(replies.into_bytes().into())]).boxed(),
    })
}
