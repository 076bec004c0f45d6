//! Format 1, which is only read: two objects of compact JSON, each on a line. Any of their texts may
//! be too large to hold, so they are split into their members where they lie. Everything here blocks.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use towline_shared::Fingerprint;
use towline_shared::api::agent::SessionId;

use super::commit::Entry;
use super::stored::from_a_newer_executor;
use super::{History, Past, Record, Session, as_earlier, damaged};
use crate::agent::text::{Json, Rope, Text};
use crate::memory::Spool;

/// What is read at once.
const STEP: u64 = 32 * 1024;

/// The first line, which is all that a listing reads.
pub(super) struct Format1 {
    pub(super) id: SessionId,
    /// Of every turn in the file that has one.
    pub(super) keys: Vec<Fingerprint>,
    pub(super) latest: Record,
    second_line: Rope,
}

struct Members(HashMap<String, Rope>);

impl Format1 {
    pub(super) fn open(file: Rope) -> io::Result<Self> {
        let (mut head, size) = Members::of(&file)?;
        match head.parse("format")? {
            1 => Ok(Self {
                id: head.parse("session_id")?,
                keys: head.parse("keys")?,
                latest: record(&head.take("latest")?)?,
                second_line: file.slice(size + 1..u64::MAX),
            }),
            format => Err(from_a_newer_executor(format)),
        }
    }

    pub(super) fn turn_with_key(&self, key: &Fingerprint) -> io::Result<Option<Record>> {
        let has_key = |turn: &Record| turn.key.as_ref() == Some(key);
        match has_key(&self.latest) {
            true => Ok(Some(self.latest.clone())),
            false => Ok(keyed_turns(&mut self.past()?)?.into_iter().find(has_key)),
        }
    }

    pub(super) fn messages(&self) -> io::Result<Json> {
        self.past()?.take("messages").map(Json::from_raw)
    }

    pub(super) fn into_session(self) -> io::Result<Session> {
        let mut past = self.past()?;
        let (mut lines, mut count) = (Spool::new(), 0);
        let mut out = BufWriter::new(&mut lines);
        split(&past.take("messages")?, &mut out, |_| count += 1)?;
        out.into_inner().map_err(|failure| failure.into_error())?;
        let earlier = keyed_turns(&mut past)?;
        Ok(Session {
            id: self.id,
            entry: Entry::of(&self.latest),
            latest: self.latest,
            past: Past {
                history: History::new(lines.finish(), count),
                agent_session: past.parse("agent_session")?,
            },
            earlier: (earlier.iter().map(Entry::of).filter_map(as_earlier)).collect(),
            log: None,
        })
    }

    fn past(&self) -> io::Result<Members> {
        Members::of(&self.second_line).map(|(members, _)| members)
    }
}

impl Members {
    /// Of the object that `json` begins with, and its size.
    fn of(json: &Rope) -> io::Result<(Self, u64)> {
        let (parts, size) = parts(json)?;
        let member = |pair: &[Rope]| Ok((parse(&pair[0])?, pair[1].clone()));
        let members: io::Result<_> = parts.chunks_exact(2).map(member).collect();
        Ok((Self(members?), size))
    }

    fn take(&mut self, name: &str) -> io::Result<Rope> {
        let value = self.0.remove(name);
        value.ok_or_else(|| damaged(format_args!("it has no {name}")))
    }

    fn parse<T: DeserializeOwned>(&mut self, name: &str) -> io::Result<T> {
        parse(&self.take(name)?)
    }

    fn text(&mut self, name: &str) -> io::Result<Option<Text>> {
        let value = self.take(name)?;
        Ok((value.read(0..1)? == "\"").then(|| Text::from_literal(&value)))
    }
}

fn keyed_turns(past: &mut Members) -> io::Result<Vec<Record>> {
    let (turns, _) = parts(&past.take("keyed_turns")?)?;
    turns.iter().map(record).collect()
}

fn record(json: &Rope) -> io::Result<Record> {
    let (mut members, _) = Members::of(json)?;
    let (prompt, result) = (members.text("prompt")?, members.text("result")?);
    let rest = members.0.into_iter();
    let rest = rest.map(|(name, value)| Ok((name, parse(&value)?)));
    let rest = Value::Object(rest.collect::<io::Result<Map<_, _>>>()?);
    Ok(Record {
        prompt: prompt.unwrap_or_default(),
        result,
        ..serde_json::from_value(rest).map_err(damaged)?
    })
}

fn parse<T: DeserializeOwned>(json: &Rope) -> io::Result<T> {
    serde_json::from_slice(&json.read(0..u64::MAX)?).map_err(damaged)
}

fn parts(json: &Rope) -> io::Result<(Vec<Rope>, u64)> {
    let mut parts = Vec::new();
    let size = split(json, &mut io::sink(), |part| parts.push(json.slice(part)))?;
    Ok((parts, size))
}

/// Finds the items of the array that `json` begins with, or the keys and values of the object, and
/// writes each to `lines` as a line. Returns the size of the array or the object.
fn split(
    json: &Rope,
    lines: &mut impl Write,
    mut found: impl FnMut(Range<u64>),
) -> io::Result<u64> {
    let (mut depth, mut in_string, mut start) = (1_u64, false, 1);
    // In the chunk. An escape can put it past the end, and so into the next.
    let mut next = 0;
    for offset in (1..json.len()).step_by(STEP as usize) {
        let (chunk, mut written) = (json.read(offset..offset + STEP)?, 0);
        while next < chunk.len() {
            if in_string {
                let plain = memchr::memchr2(b'"', b'\\', &chunk[next..]);
                next = plain.map_or(chunk.len() - 1, |plain| next + plain);
            }
            let (index, at) = (next, offset + next as u64);
            next += 1;
            match (in_string, chunk[index]) {
                (true, b'\\') => next += 1,
                (_, b'"') => in_string = !in_string,
                (false, b'[' | b'{') => depth += 1,
                (false, b']' | b'}') if depth > 1 => depth -= 1,
                (false, byte @ (b',' | b':' | b']' | b'}')) if depth == 1 => {
                    if at > start {
                        lines.write_all(&chunk[written..index])?;
                        lines.write_all(b"\n")?;
                        found(start..at);
                    }
                    if matches!(byte, b']' | b'}') {
                        return Ok(at + 1);
                    }
                    (start, written) = (at + 1, next);
                }
                _ => {}
            }
        }
        lines.write_all(&chunk[written..])?;
        next -= chunk.len();
    }
    Err(damaged("it ends early"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn items_are_found_wherever_a_chunk_ends() {
        let tricky = json!({"a\\": ["\"],:", {"b": "\\"}], "c": null});
        for padding in STEP as usize - 60..STEP as usize {
            let items = [json!("x".repeat(padding)), tricky.clone(), json!(1)];
            let (array, mut lines) = (json!(items).to_string(), Vec::new());
            let (json, mut places) = (Rope::from(format!("{array}\n[]")), Vec::new());
            let size = split(&json, &mut lines, |place| places.push(place)).unwrap();
            let texts = items.map(|item| item.to_string());
            assert_eq!(size, array.len() as u64);
            assert!(lines == (texts.join("\n") + "\n").as_bytes());
            let found = places.into_iter().map(|place| json.read(place).unwrap());
            assert!(found.eq(texts));
        }
    }
}
