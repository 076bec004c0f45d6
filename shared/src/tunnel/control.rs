//! The control stream's messages: heartbeats and probes both ways, and the frontend's goodbye.
//!
//! Each end sends its own heartbeats and none is answered, because on a slow link an answer would
//! wait behind bulk data. A message is one byte for its kind and eight for a big-endian value.
//! Unknown kinds are skipped, so a later version may add some.

use std::fmt;

/// The first stream that the frontend opens. Both ends have it from the start.
pub(super) const STREAM: u32 = 1;

const HEARTBEAT: u8 = 0;
const GOODBYE: u8 = 1;
const PROBE: u8 = 2;
const ECHO: u8 = 3;

#[derive(Debug, Clone, Copy)]
pub(super) enum Message {
    Heartbeat,
    Goodbye(Goodbye),
    /// Holds a mark for the pacer, which comes back in an echo.
    Probe(u64),
    Echo(u64),
}

/// Why the frontend ends a tunnel that the executor should not simply dial again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Goodbye {
    /// Another executor has joined as this instance.
    Replaced = 1,
    /// The instance was deleted.
    Deleted = 2,
    /// The instance has a new join string.
    Rotated = 3,
}

impl Message {
    pub(super) const SIZE: usize = 9;

    pub(super) fn encode(self) -> [u8; Self::SIZE] {
        let (kind, value) = match self {
            Self::Heartbeat => (HEARTBEAT, 0),
            Self::Goodbye(goodbye) => (GOODBYE, goodbye as u64),
            Self::Probe(mark) => (PROBE, mark),
            Self::Echo(mark) => (ECHO, mark),
        };
        let mut bytes = [kind; Self::SIZE];
        bytes[1..].copy_from_slice(&value.to_be_bytes());
        bytes
    }

    /// What is not known reads as a heartbeat.
    pub(super) fn decode([kind, value @ ..]: [u8; Self::SIZE]) -> Self {
        let value = u64::from_be_bytes(value);
        match kind {
            GOODBYE => Goodbye::ALL
                .into_iter()
                .find(|&goodbye| goodbye as u64 == value)
                .map_or(Self::Heartbeat, Self::Goodbye),
            PROBE => Self::Probe(value),
            ECHO => Self::Echo(value),
            _ => Self::Heartbeat,
        }
    }
}

impl Goodbye {
    const ALL: [Self; 3] = [Self::Replaced, Self::Deleted, Self::Rotated];
}

impl fmt::Display for Goodbye {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Replaced => "another executor joined as this instance",
            Self::Deleted => "the instance was deleted",
            Self::Rotated => "the instance's join string was rotated",
        })
    }
}
