//! Format 2: lines of JSON that are only ever added to. Everything here blocks.
//!
//! After a [`Header`], a line is a message (an object), a prompt or a result (a string), a turn's
//! record, or a [`Commit`]. The last whole commit is the session. It is written only once the lines
//! before it are on disk, so no crash leaves one that points at less than it should. No byte before
//! it changes, so whoever has the file open reads on undisturbed.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use towline_shared::Fingerprint;
use towline_shared::api::agent::SessionId;

use super::commit::{Commit, Entry, Extent, Span};
use super::messages::Messages;
use super::{History, Past, Record, Session, damaged};
use crate::agent::text::{Json, Rope, Text};
use crate::files::Staged;

pub(super) const FORMAT: u32 = 2;

/// A log is written afresh once it is larger by this than twice what its session needs. So each
/// byte that is copied was paid for by one that was added.
const SLACK: u64 = 256 * 1024;

/// Up to this size, a text or a history is read at once. What is larger keeps the file open.
const SMALL: u64 = 8 * 1024;

/// A released executor reads `format` from the first line, and refuses what it does not know.
#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    session_id: SessionId,
    salt: u32,
}

/// A file as of one commit.
pub(super) struct Log {
    file: Arc<File>,
    header: Header,
    commit: Commit,
    /// Of the commit.
    end: u64,
}

/// One line's JSON, and its place in the session's log if it has one.
#[derive(Clone)]
pub(super) struct Line {
    json: Rope,
    span: Option<Span>,
}

struct Writer<'a> {
    out: BufWriter<&'a File>,
    at: u64,
    /// What the file holds already.
    log: Option<&'a Log>,
}

impl Log {
    pub(super) fn open(file: Arc<File>, whole: &Rope, first_line: &[u8]) -> io::Result<Self> {
        let header: Header = serde_json::from_slice(first_line).map_err(damaged)?;
        let (commit, end) = Commit::last_in(whole, header.salt)?;
        Ok(Self {
            file,
            header,
            commit,
            end,
        })
    }

    /// Writes all of `session` to a new file, which takes the place of any at `path`.
    pub(super) fn create(path: &Path, session: &Session) -> io::Result<Self> {
        let header = Header {
            format: FORMAT,
            session_id: session.id.clone(),
            salt: rand::random(),
        };
        let staged = Staged::new(path.parent().unwrap_or(path), 0o600)?;
        let file = Arc::new(staged.file().try_clone()?);
        let mut writer = Writer::new(&file, None);
        writer.write(&Rope::from(Json::of(&header)).then("\n"))?;
        let commit = writer.write_parts(session)?;
        let end = writer.commit(&commit, header.salt)?;
        staged.replace(path)?;
        Ok(Self {
            file,
            header,
            commit,
            end,
        })
    }

    /// Adds what is new in `session`. `None` if the file at `path` is not this one as it was read: it
    /// has a torn tail, or something else has removed, replaced or changed it.
    pub(super) fn append(&self, path: &Path, session: &Session) -> io::Result<Option<Self>> {
        let Ok(file) = File::options().append(true).open(path) else {
            return Ok(None);
        };
        // Another executor may have the same data directory.
        let is_shared =
            flock(&file, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK);
        let identity = |of: &Metadata| (of.dev(), of.ino());
        let (found, known) = (file.metadata()?, self.file.metadata()?);
        if is_shared || identity(&found) != identity(&known) || found.len() != self.end {
            return Ok(None);
        }
        let add = || {
            let mut writer = Writer::new(&file, Some(self));
            let commit = writer.write_parts(session)?;
            file.sync_data()?;
            let end = writer.commit(&commit, self.header.salt)?;
            file.sync_data().map(|()| (commit, end))
        };
        let (commit, end) = add().inspect_err(|_| drop(file.set_len(self.end)))?;
        let header = Header {
            session_id: session.id.clone(),
            ..self.header
        };
        Ok(Some(Self {
            file: self.file.clone(),
            header,
            commit,
            end,
        }))
    }

    /// Whether most of the file is of no more use to `session`.
    pub(super) fn is_wasteful_for(&self, session: &Session) -> bool {
        let turns = session.earlier.iter().chain([&session.entry]);
        let lines = turns.flat_map(Entry::lines).map(|line| line.json.len());
        self.end > 2 * (lines.sum::<u64>() + session.past.history.lines.len()) + SLACK
    }

    pub(super) fn size(&self) -> u64 {
        self.end
    }

    pub(super) fn id(&self) -> &SessionId {
        &self.header.session_id
    }

    pub(super) fn keys(&self) -> Vec<Fingerprint> {
        self.turns().filter_map(|turn| turn.key.clone()).collect()
    }

    pub(super) fn latest(&self) -> io::Result<Record> {
        self.record(&self.commit.latest)
    }

    pub(super) fn turn_with_key(&self, key: &Fingerprint) -> io::Result<Option<Record>> {
        let turn = self.turns().find(|turn| turn.key.as_ref() == Some(key));
        turn.map(|turn| self.record(turn)).transpose()
    }

    pub(super) fn history(&self) -> io::Result<History> {
        let Extent { count, size, .. } = self.commit.history;
        Ok(History {
            lines: held_if_small(Rope::of(Arc::new(self.messages()), 0..size))?,
            count,
            logged: size,
        })
    }

    pub(super) fn into_session(self) -> io::Result<Session> {
        let entry = |turn: &Entry<Span>| turn.try_map(|&span| self.line(span));
        let earlier = self.commit.earlier.iter().map(entry);
        Ok(Session {
            id: self.id().clone(),
            latest: self.latest()?,
            entry: entry(&self.commit.latest)?,
            earlier: earlier.collect::<Result<_, _>>()?,
            past: Past {
                history: self.history()?,
                agent_session: self.commit.agent_session.clone(),
            },
            log: Some(self),
        })
    }

    fn turns(&self) -> impl Iterator<Item = &Entry<Span>> {
        self.commit.earlier.iter().chain([&self.commit.latest])
    }

    fn messages(&self) -> Messages {
        let start = self.commit.history.start.min(self.end);
        Messages::new(Rope::of(self.file.clone(), start..self.end))
    }

    fn line(&self, span @ [start, end]: Span) -> io::Result<Line> {
        if start > end || end > self.end {
            return Err(damaged("a commit points outside it"));
        }
        Ok(Line {
            json: Rope::of(self.file.clone(), start..end),
            span: Some(span),
        })
    }

    fn record(&self, turn: &Entry<Span>) -> io::Result<Record> {
        let turn = turn.try_map(|&span| held_if_small(self.line(span)?.json))?;
        let (_, record): (IgnoredAny, Record) =
            serde_json::from_slice(&turn.record.read(0..u64::MAX)?).map_err(damaged)?;
        let text = |literal: Option<Rope>| literal.as_ref().map(Text::from_literal);
        Ok(Record {
            prompt: text(turn.prompt).unwrap_or_default(),
            result: text(turn.result),
            ..record
        })
    }
}

impl Entry<Line> {
    /// Lines that are in no log yet.
    pub(super) fn of(record: &Record) -> Self {
        let line = |json: Json| Line {
            json: json.into(),
            span: None,
        };
        Self {
            key: record.key.clone(),
            record: line(Json::of(("turn", record))),
            prompt: Some(line(record.prompt.clone().into())),
            result: record.result.clone().map(|result| line(result.into())),
        }
    }
}

impl<'a> Writer<'a> {
    fn new(file: &'a File, log: Option<&'a Log>) -> Self {
        Self {
            out: BufWriter::new(file),
            at: log.map_or(0, |log| log.end),
            log,
        }
    }

    /// Writes those parts of `session` that the file lacks.
    fn write_parts(&mut self, session: &Session) -> io::Result<Commit> {
        let mut entry = |turn: &Entry<Line>| turn.try_map(|line| self.place(line));
        let earlier = session.earlier.iter().map(&mut entry);
        let commit = Commit {
            earlier: earlier.collect::<Result<_, _>>()?,
            latest: entry(&session.entry)?,
            history: self.write_history(&session.past.history)?,
            agent_session: session.past.agent_session.clone(),
        };
        self.out.flush().map(|()| commit)
    }

    fn write_history(&mut self, history: &History) -> io::Result<Extent> {
        let (start, logged) = match self.log {
            Some(log) if history.logged > 0 => {
                let Extent { start, size, .. } = log.commit.history;
                let forgotten = log.messages().end_of(size - history.logged)?;
                (start + forgotten, history.logged)
            }
            _ => (self.at, 0),
        };
        self.write(&history.lines.slice(logged..u64::MAX))?;
        Ok(Extent {
            start,
            count: history.count,
            size: history.lines.len(),
        })
    }

    fn place(&mut self, line: &Line) -> io::Result<Span> {
        if let (Some(_), Some(span)) = (self.log, line.span) {
            return Ok(span);
        }
        let start = self.at;
        self.write(&line.json.clone().then("\n"))?;
        Ok([start, self.at - 1])
    }

    /// Returns where the file ends.
    fn commit(mut self, commit: &Commit, salt: u32) -> io::Result<u64> {
        self.write(&commit.to_line(salt)?.into())?;
        self.out.flush().map(|()| self.at)
    }

    fn write(&mut self, bytes: &Rope) -> io::Result<()> {
        self.at += bytes.len();
        bytes.write_to(&mut self.out)
    }
}

fn held_if_small(bytes: Rope) -> io::Result<Rope> {
    match bytes.len() {
        ..=SMALL => bytes.read(0..SMALL).map(Rope::from),
        _ => Ok(bytes),
    }
}
