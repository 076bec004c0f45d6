//! The private parsers, for `fuzz/`. Each function panics if its parser breaks a promise.

use std::io::Read;

use axum::body::Body;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use serde::Deserialize;
use towline_shared::ApiError;
use towline_shared::body::parse_json;

pub use crate::agent::{acp_fuzzing::*, fuzzing::*};
pub use crate::files::{edit::fuzzing::*, fuzzing::*, search::fuzzing::*};
use crate::multipart::Form;
use crate::process::Arriving;
pub use crate::serve::e2b::fuzzing::*;
pub use crate::serve::rest::files::fuzzing::*;
pub use crate::serve::sftp::fuzzing::*;

#[derive(Debug, PartialEq, Deserialize)]
struct Command {
    command: Option<serde_json::Value>,
    #[serde(default)]
    stdin: String,
}

/// With its `stdin` kept apart, a request means what it does to serde. `LONG` stands for text that
/// ends just before the first piece of `stdin` does.
pub async fn command(json: &str) {
    let json = json.replacen("LONG", &"x".repeat(8185), 1);
    let read = async {
        let mut arriving = Arriving::with_stdin();
        arriving.push(json.clone().into()).await.ok()?;
        let (mut command, mut stdin, _turn) = arriving.parse::<Command>().await.ok()?;
        let copied = stdin.read_to_string(&mut command.stdin);
        copied.expect("it is text");
        Some(command)
    };
    assert_eq!(read.await, parse_json::<Command>(json.as_bytes()).ok());
}

/// A form with the boundary `b` has the same parts in whatever pieces it arrives, and none past
/// its limit.
pub async fn multipart(body: &[u8]) {
    let size = body.len() as u64;
    let whole = parts(body, usize::MAX, size).await.ok();
    for piece in [1, 7] {
        if let (Some(whole), Ok(pieced)) = (&whole, parts(body, piece, size).await) {
            assert_eq!(*whole, pieced);
        }
    }
    assert!(parts(body, usize::MAX, size / 2).await.is_err());
}

async fn parts(body: &[u8], piece: usize, limit: u64) -> Result<Vec<(String, Vec<u8>)>, ApiError> {
    let content_type = HeaderValue::from_static("multipart/form-data; boundary=b");
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, content_type)]);
    let pieces: Vec<_> = body.chunks(piece).map(Bytes::copy_from_slice).collect();
    let pieces = futures_util::StreamExt::then(futures_util::stream::iter(pieces), async |piece| {
        // multer would otherwise join all the pieces before it looked at any.
        tokio::task::yield_now().await;
        std::io::Result::Ok(piece)
    });
    let mut form = Form::new(&headers, Body::from_stream(pieces), limit)?;
    let mut found = Vec::new();
    while let Some(mut part) = form.next().await? {
        let mut content = Vec::new();
        while let Some(chunk) = part.chunk().await? {
            content.extend(chunk);
        }
        let head = format!("{:?}", (part.name(), part.file_name(), part.mime_type()));
        found.push((head, content));
    }
    Ok(found)
}
