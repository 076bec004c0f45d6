//! A JSON answer whose long fields are written only as fast as the caller reads them.

use std::io;

use axum::body::{Body, to_bytes};
use axum::response::Response;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use towline_shared::ApiError;

use crate::chunks::{Allowance, Room};
use crate::memory::Spooled;
use crate::utf8::whole_characters;

const CHUNK_SIZE: usize = 128 * 1024;

/// A chunk with less room left than this is full.
const SLACK: usize = 1024;

/// The most that a byte becomes in a JSON string, as in `\u0001`.
const ESCAPED_SIZE: usize = 6;

pub(crate) enum Value {
    Json(Spooled),
    /// The bytes of a string. Those that are not UTF-8 become U+FFFD.
    Text(BoxStream<'static, io::Result<Bytes>>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Json,
    Text,
}

type Pieces = BoxStream<'static, io::Result<(Kind, Bytes)>>;

struct Writer {
    /// `None` after the last.
    pieces: Option<Pieces>,
    piece: (Kind, Bytes),
    /// The start of a character that the next piece may finish.
    unfinished: Vec<u8>,
    allowance: Allowance,
}

/// `outline` is the answer with `null`, `""` or `[]` in each of `fields`, which are in its order.
pub(crate) async fn fill(
    outline: Response,
    fields: Vec<(&'static str, Value)>,
) -> Result<Response, ApiError> {
    let (head, outline) = outline.into_parts();
    let outline = to_bytes(outline, usize::MAX).await;
    let mut writer = Writer {
        pieces: Some(pieces(outline.map_err(ApiError::internal)?, fields).await?),
        piece: (Kind::Json, Bytes::new()),
        unfinished: Vec::new(),
        allowance: Allowance::new(),
    };
    let first = writer.chunk().await.map_err(ApiError::internal)?;
    if writer.pieces.is_none() {
        return Ok(Response::from_parts(head, first.into()));
    }
    let rest = stream::try_unfold(writer, async |mut writer| match writer.pieces {
        Some(_) => writer.chunk().await.map(|chunk| Some((chunk, writer))),
        None => Ok(None),
    });
    let chunks = stream::iter([Ok(first)]).chain(rest);
    Ok(Response::from_parts(head, Body::from_stream(chunks)))
}

async fn pieces(outline: Bytes, fields: Vec<(&'static str, Value)>) -> Result<Pieces, ApiError> {
    let (spooled, mut position) = (Spooled::of(outline.clone()).await?, 0);
    let between = |from: usize, to: usize| Value::Json(spooled.slice(from as u64..to as u64));
    let (text, mut values) = (String::from_utf8_lossy(&outline), Vec::new());
    for (name, value) in fields {
        // In a string the quotes would be escaped, so this matches only a key.
        let key = format!("\"{name}\":");
        let found = text[position..].find(&key);
        let found = found.ok_or_else(|| ApiError::internal(format!("no {name} in the answer")))?;
        let start = position + found + key.len();
        let (start, end) = match value {
            Value::Text(_) => (start + 1, start + 1),
            Value::Json(_) if text[start..].starts_with("null") => (start, start + 4),
            Value::Json(_) => (start, start + 2),
        };
        values.extend([between(position, start), value]);
        position = end;
    }
    values.push(between(position, text.len()));
    let pieces = stream::iter(values).flat_map(|value| {
        let (kind, chunks) = match value {
            Value::Json(json) => (Kind::Json, read(json)),
            Value::Text(text) => (Kind::Text, text),
        };
        chunks.map_ok(move |bytes| (kind, bytes))
    });
    Ok(pieces.boxed())
}

/// Each piece that is on disk costs a trip to a thread, so they are large if there is room.
fn read(json: Spooled) -> BoxStream<'static, io::Result<Bytes>> {
    match json.is_on_disk().then(|| Room::try_large(2 * CHUNK_SIZE)) {
        Some(Some(room)) => {
            let pieces = json.chunks_of(room.size());
            pieces
                .inspect(move |_| {
                    let _held = &room;
                })
                .boxed()
        }
        _ => json.chunks().boxed(),
    }
}

impl Writer {
    async fn chunk(&mut self) -> io::Result<Bytes> {
        let room = self.allowance.room(CHUNK_SIZE).await;
        let mut chunk = Vec::with_capacity(room.size());
        while let Some(pieces) = &mut self.pieces
            && chunk.len() + SLACK < room.size()
        {
            let ((kind, bytes), space) = (&mut self.piece, room.size() - chunk.len() - SLACK / 2);
            if bytes.is_empty() {
                match pieces.try_next().await? {
                    Some(piece) => self.piece = piece,
                    None => self.pieces = None,
                }
            } else if *kind == Kind::Json {
                escape(&std::mem::take(&mut self.unfinished), &mut chunk)?;
                chunk.extend_from_slice(&bytes.split_to(bytes.len().min(space)));
            } else {
                let text = &mut self.unfinished;
                text.extend_from_slice(&bytes.split_to(bytes.len().min(space / ESCAPED_SIZE)));
                let whole = whole_characters(text);
                escape(&text[..whole], &mut chunk)?;
                text.drain(..whole);
            }
        }
        // Escaping a long output must leave the tunnel its turn.
        tokio::task::consume_budget().await;
        Ok(room.fill(chunk))
    }
}

fn escape(text: &[u8], chunk: &mut Vec<u8>) -> io::Result<()> {
    let quoted = serde_json::to_vec(&String::from_utf8_lossy(text))?;
    chunk.extend_from_slice(&quoted[1..quoted.len() - 1]);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use serde_json::json;

    use super::*;
    use crate::memory::Spool;

    #[tokio::test]
    async fn each_field_is_filled_as_if_it_were_written_whole() {
        let pattern = [r#"a"é\字😀"#.as_bytes(), b"\x01\xff\n\xf0\x9f"].concat();
        for (times, size) in [(0, 1), (1, 1), (3, 2), (40_000, 1001), (40_000, 100_000)] {
            let bytes = pattern.repeat(times);
            let chunks = Vec::from_iter(bytes.chunks(size).map(|it| Ok(it.to_vec().into())));
            let mut list = Spool::new();
            list.write_all(b"[1]").unwrap();
            let list = list.finish();
            let fields = vec![
                ("a", Value::Json(list.clone())),
                ("b", Value::Text(stream::iter(chunks).boxed())),
                ("c", Value::Json(list)),
            ];
            let outline = json!({"x": "\"a\":", "a": null, "b": "", "c": []});
            let answer = fill(Response::new(outline.to_string().into()), fields).await;
            let answer = to_bytes(answer.unwrap().into_body(), usize::MAX).await;
            let text = String::from_utf8_lossy(&bytes);
            let expected = json!({"x": "\"a\":", "a": [1], "b": text, "c": [1]});
            assert!(answer.unwrap() == expected.to_string(), "{times} {size}");
        }
    }
}
