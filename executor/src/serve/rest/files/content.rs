//! A file's bytes as the body of a request or a response.

use std::io;
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use http_body::{Body as _, Frame, SizeHint};
use percent_encoding::utf8_percent_encode;
use towline_shared::text::ESCAPED;
use towline_shared::{ApiError, body};

use crate::files::Reader;
use crate::files::upload::Content;

pub(crate) fn of(
    body: Body,
) -> Content<impl Stream<Item = Result<Bytes, ApiError>> + Send + Unpin> {
    Content {
        declared_size: body.size_hint().lower(),
        chunks: body.into_data_stream().map_err(body::incomplete),
    }
}

/// The `Content-Disposition` that saves a response under the last name of `path`.
pub(super) fn attachment(path: &Path) -> String {
    let mut disposition = "attachment; filename*=UTF-8''".to_owned();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    disposition.extend(utf8_percent_encode(&name, ESCAPED));
    disposition
}

/// Unlike `Body::from_stream`, it tells hyper its size and which chunk is the last.
pub(super) struct FileBody(pub(super) Reader);

impl http_body::Body for FileBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.0.poll_next_unpin(cx).map_ok(Frame::data)
    }

    fn is_end_stream(&self) -> bool {
        self.0.remaining() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.0
            .remaining()
            .map(SizeHint::with_exact)
            .unwrap_or_default()
    }
}
