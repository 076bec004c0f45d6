//! A session's file, in whichever format it has. Everything here blocks.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use towline_shared::Fingerprint;
use towline_shared::api::agent::SessionId;

use super::format1::Format1;
use super::log::{self, Log};
use super::{Record, Session};
use crate::agent::text::{Json, Rope};
use crate::files::is_missing;

/// The first line of every format but 1 is shorter than this.
const MAX_HEADER: u64 = 4096;

pub(super) enum Stored {
    Format1(Format1),
    Log(Log),
}

/// A turn that is not running, with its session's history as that is stored.
pub(in crate::agent) struct Ended {
    pub(in crate::agent) id: SessionId,
    pub(in crate::agent) record: Record,
    pub(in crate::agent) history: Json,
}

impl Stored {
    pub(super) fn open(path: &Path) -> io::Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }

        let file = match File::open(path) {
            Err(error) if is_missing(&error) => return Ok(None),
            file => Arc::new(file?),
        };
        let whole = Rope::of(file.clone(), 0..file.metadata()?.len());
        let start = whole.read(0..MAX_HEADER)?;
        let line = start.split(|&byte| byte == b'\n').next().unwrap_or(&[]);
        let stored = match serde_json::from_slice(line).map(|Version { format }| format) {
            Ok(log::FORMAT) => Self::Log(Log::open(file, &whole, line)?),
            Ok(1) | Err(_) => Self::Format1(Format1::open(whole)?),
            Ok(format) => return Err(from_a_newer_executor(format)),
        };
        Ok(Some(stored))
    }

    pub(super) fn id(&self) -> &SessionId {
        match self {
            Self::Format1(file) => &file.id,
            Self::Log(log) => log.id(),
        }
    }

    pub(super) fn keys(&self) -> Vec<Fingerprint> {
        match self {
            Self::Format1(file) => file.keys.clone(),
            Self::Log(log) => log.keys(),
        }
    }

    pub(super) fn latest(&self) -> io::Result<Record> {
        match self {
            Self::Format1(file) => Ok(file.latest.clone()),
            Self::Log(log) => log.latest(),
        }
    }

    pub(super) fn history(&self) -> io::Result<Json> {
        match self {
            Self::Format1(file) => file.messages(),
            Self::Log(log) => Ok(log.history()?.to_json()),
        }
    }

    /// The turn that had `key`, or without one the latest. The caller knows that it is not running.
    pub(super) fn ended(&self, key: Option<&Fingerprint>) -> io::Result<Option<Ended>> {
        let record = match (self, key) {
            (_, None) => Some(self.latest()?),
            (Self::Format1(file), Some(key)) => file.turn_with_key(key)?,
            (Self::Log(log), Some(key)) => log.turn_with_key(key)?,
        };
        let Some(mut record) = record else {
            return Ok(None);
        };
        record.note_abandoned();
        Ok(Some(Ended {
            id: self.id().clone(),
            record,
            history: self.history()?,
        }))
    }

    pub(super) fn into_session(self) -> io::Result<Session> {
        match self {
            Self::Format1(file) => file.into_session(),
            Self::Log(log) => log.into_session(),
        }
    }
}

pub(super) fn from_a_newer_executor(format: u32) -> io::Error {
    io::Error::other(format!("it has format {format}, from a newer executor"))
}
