//! A body that was sent with `Content-Encoding: gzip`.

use std::io::{self, Write};

use axum::body::{Body, BodyDataStream};
use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;
use futures_util::{TryStreamExt, stream};

struct Inflating {
    body: BodyDataStream,
    unread: Bytes,
    decoder: MultiGzDecoder<Vec<u8>>,
}

/// Its chunks are small, however far the input expands.
pub(super) fn inflate(body: Body) -> Body {
    let start = Inflating {
        body: body.into_data_stream(),
        unread: Bytes::new(),
        decoder: MultiGzDecoder::new(Vec::new()),
    };
    Body::from_stream(stream::try_unfold(Some(start), async |inflating| {
        let Some(mut inflating) = inflating else {
            return io::Result::Ok(None);
        };
        let has_more = inflating.step().await?;
        let chunk = Bytes::from(std::mem::take(inflating.decoder.get_mut()));
        Ok(Some((chunk, has_more.then_some(inflating))))
    }))
}

impl Inflating {
    /// Fills the decoder's own buffer once. Returns `false` at the end.
    async fn step(&mut self) -> io::Result<bool> {
        let invalid = |cause| io::Error::other(format!("it is not whole and valid gzip: {cause}"));
        while self.unread.is_empty() {
            match self.body.try_next().await.map_err(io::Error::other)? {
                Some(chunk) => self.unread = chunk,
                None => return self.decoder.try_finish().map(|()| false).map_err(invalid),
            }
        }
        match self.decoder.write(&self.unread).map_err(invalid)? {
            0 => return Err(invalid(io::ErrorKind::InvalidData.into())),
            taken => self.unread.advance(taken),
        }
        tokio::task::coop::consume_budget().await;
        Ok(true)
    }
}
