//! The line that ends each addition to a log, and says where in it the session's parts are.

use std::io;

use flate2::Crc;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use towline_shared::Fingerprint;

use super::damaged;
use crate::agent::text::Rope;

const START: &str = r#"["commit","#;

/// What is read at once in the search for a line's start.
const STEP: u64 = 16 * 1024;

#[derive(Serialize, Deserialize)]
pub(super) struct Commit {
    pub(super) latest: Entry<Span>,
    /// Those that had a key, oldest first.
    pub(super) earlier: Vec<Entry<Span>>,
    pub(super) history: Extent,
    pub(super) agent_session: Option<String>,
}

/// The lines of one turn.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry<Line> {
    pub(super) key: Option<Fingerprint>,
    pub(super) record: Line,
    /// An earlier turn has none, since no caller can ask for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) prompt: Option<Line>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) result: Option<Line>,
}

/// Where a line starts, and where its line break is.
pub(super) type Span = [u64; 2];

/// The history is every message from `start` to the commit.
#[derive(Serialize, Deserialize)]
pub(super) struct Extent {
    pub(super) start: u64,
    pub(super) count: u64,
    /// With their line breaks.
    pub(super) size: u64,
}

impl Commit {
    /// The last whole commit in `log`, and where it ends. What follows it was never acknowledged.
    pub(super) fn last_in(log: &Rope, salt: u32) -> io::Result<(Self, u64)> {
        let mut end = line_start(log, log.len())?;
        while end > 0 {
            let start = line_start(log, end - 1)?;
            if log.read(start..start + START.len() as u64)? == START
                && let Some(commit) = Self::parse(&log.read(start..end)?, salt)
            {
                return Ok((commit, end));
            }
            end = start;
        }
        Err(damaged("it has no commit"))
    }

    pub(super) fn to_line(&self, salt: u32) -> io::Result<String> {
        let json = serde_json::to_string(self)?;
        Ok(format!("{START}{},{json}]\n", checksum(&json, salt)))
    }

    fn parse(line: &[u8], salt: u32) -> Option<Self> {
        let (_, sum, json): (IgnoredAny, u32, &RawValue) = serde_json::from_slice(line).ok()?;
        let json = Some(json.get()).filter(|json| checksum(json, salt) == sum)?;
        serde_json::from_str(json).ok()
    }
}

impl<Line> Entry<Line> {
    pub(super) fn lines(&self) -> impl Iterator<Item = &Line> {
        self.prompt.iter().chain(&self.result).chain([&self.record])
    }

    pub(super) fn try_map<Other>(
        &self,
        mut change: impl FnMut(&Line) -> io::Result<Other>,
    ) -> io::Result<Entry<Other>> {
        Ok(Entry {
            key: self.key.clone(),
            prompt: self.prompt.as_ref().map(&mut change).transpose()?,
            result: self.result.as_ref().map(&mut change).transpose()?,
            record: change(&self.record)?,
        })
    }
}

/// After a power cut a file can end in the blocks of an older one. The salt tells its commits apart.
fn checksum(json: &str, salt: u32) -> u32 {
    let mut crc = Crc::new();
    crc.update(&salt.to_be_bytes());
    crc.update(json.as_bytes());
    crc.sum()
}

/// The place after the last line break before `end`.
fn line_start(log: &Rope, mut end: u64) -> io::Result<u64> {
    while end > 0 {
        let start = end.saturating_sub(STEP);
        if let Some(at) = memchr::memrchr(b'\n', &log.read(start..end)?) {
            return Ok(start + at as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}
