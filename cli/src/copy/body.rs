//! Bodies that blocking code writes or reads, a few pieces at a time.

use std::io::{self, Read, Write};

use bytes::{Buf, Bytes};
use futures_util::stream;
use indicatif::ProgressBar;
use reqwest::{Body, Response};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{self, error::SendTimeoutError};
use tokio::task::spawn_blocking;

use crate::client::{Call, ConnectionError, DISK_TIMEOUT, READ_TIMEOUT, next_chunk, within};

const PIECE: usize = 256 * 1024;
const PIECES_AHEAD: usize = 4;

/// A request's body.
pub(super) struct Outgoing {
    /// `None` marks the end. Without that mark the request is broken off, so that it changes nothing.
    pieces: mpsc::Sender<Option<Bytes>>,
    piece: Vec<u8>,
    bar: ProgressBar,
    failure: Option<SendTimeoutError<()>>,
}

/// An answer's body.
pub(super) struct Incoming {
    response: Response,
    piece: Bytes,
    error: Option<ConnectionError>,
}

/// Sends `call` with what `produce` writes.
pub(super) async fn send<Q, B, A>(
    call: Call<Q, B, A>,
    bar: &ProgressBar,
    produce: impl FnOnce(&mut Outgoing) -> anyhow::Result<()> + Send + 'static,
) -> anyhow::Result<Response> {
    let (pieces, mut queue) = mpsc::channel(PIECES_AHEAD);
    let mut body = Outgoing {
        pieces,
        piece: Vec::with_capacity(PIECE),
        bar: bar.clone(),
        failure: None,
    };
    let producer = spawn_blocking(move || {
        let produced = produce(&mut body)
            .and_then(|()| Ok(body.flush().and_then(|()| body.send_piece(None))?));
        // Handed back, so that the request does not fail before the cause is known.
        (produced, body)
    });
    let pieces = stream::poll_fn(move |context| {
        queue
            .poll_recv(context)
            .map(|piece| piece.map_or(Some(Err("the body was abandoned")), |piece| piece.map(Ok)))
    });
    let mut response = std::pin::pin!(call.body(Body::wrap_stream(pieces)).send_without_deadline());
    let (produced, body) = tokio::select! {
        response = &mut response => return response,
        ended = producer => ended?,
    };
    match body.failure {
        Some(SendTimeoutError::Timeout(())) => {
            return Err(ConnectionError("the upload has stalled".to_owned()).into());
        }
        Some(SendTimeoutError::Closed(())) => {}
        None => produced?,
    }
    within(DISK_TIMEOUT, response).await?
}

/// Hands the body of `response` to `consume`. If the connection breaks, that is the error.
pub(super) async fn receive<T: Send + 'static>(
    response: Response,
    consume: impl FnOnce(&mut Incoming) -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let mut body = Incoming {
        response,
        piece: Bytes::new(),
        error: None,
    };
    spawn_blocking(move || consume(&mut body).map_err(|error| body.error.map_or(error, Into::into)))
        .await?
}

impl Outgoing {
    /// Sends all of `source` as it comes, and says how much that was.
    pub(super) fn copy_from(&mut self, mut source: impl Read) -> io::Result<u64> {
        self.flush()?;
        let mut total = 0;
        loop {
            // Each read is sent at once: while a slow pipe filled a piece, the frontend could time out.
            let mut piece = vec![0; PIECE];
            match source.read(&mut piece)? {
                0 => return Ok(total),
                count => piece.truncate(count),
            }
            total += piece.len() as u64;
            self.send_piece(Some(piece.into()))?;
        }
    }

    fn send_piece(&mut self, piece: Option<Bytes>) -> io::Result<()> {
        let size = piece.as_ref().map_or(0, Bytes::len);
        if self.failure.is_none() {
            self.failure = Handle::current()
                .block_on(self.pieces.send_timeout(piece, READ_TIMEOUT))
                .err()
                .map(|error| match error {
                    SendTimeoutError::Timeout(_) => SendTimeoutError::Timeout(()),
                    SendTimeoutError::Closed(_) => SendTimeoutError::Closed(()),
                });
        }
        if let Some(failure) = self.failure {
            return Err(io::Error::other(failure));
        }
        self.bar.inc(size as u64);
        Ok(())
    }
}

impl Write for Outgoing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.piece.len() == PIECE {
            self.flush()?;
        }
        let count = bytes.len().min(PIECE - self.piece.len());
        self.piece.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.piece.is_empty() {
            return Ok(());
        }
        let piece = std::mem::replace(&mut self.piece, Vec::with_capacity(PIECE));
        self.send_piece(Some(piece.into()))
    }
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() {
            match Handle::current().block_on(next_chunk(&mut self.response)) {
                Ok(Some(piece)) => self.piece = piece,
                Ok(None) => return Ok(0),
                Err(cause) => return Err(io::Error::other(self.error.insert(cause).to_string())),
            }
        }
        let count = buffer.len().min(self.piece.len());
        self.piece.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}
