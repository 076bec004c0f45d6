//! What callers did and were told.

use std::time::Instant;

#[derive(Debug, Clone)]
pub struct Event {
    pub began: Instant,
    pub ended: Instant,
    pub fact: Fact,
}

#[derive(Debug, Clone)]
pub enum Fact {
    Write {
        kind: Kind,
        file: &'static str,
        version: u64,
        /// The version that it was conditional on. 0 stands for no file.
        replaces: Option<u64>,
        outcome: Outcome,
    },
    /// `seen` is `None` if the download failed.
    Read {
        file: &'static str,
        seen: Option<Seen>,
    },
    /// A resumable upload was asked for its offset. `found` is `None` if it was gone.
    Offset {
        acknowledged: usize,
        found: Option<usize>,
    },
    /// A turn or a command, which notes `key` in the ledger and prints it.
    Run {
        kind: Kind,
        key: u64,
        outcome: Outcome,
        outputs: Vec<String>,
    },
    /// A `cat`, which notes `key` in the ledger. It is done if it exited with 0.
    Shell {
        key: u64,
        outcome: Outcome,
        sent: usize,
        echoed: usize,
        /// Whether what came back is the start of what was sent.
        is_faithful: bool,
    },
    /// A key for each time that something ran.
    Ledger(Vec<u64>),
    /// A request that failed because of a fault, even if a retry succeeded.
    Failed(String),
    /// A hang, or an answer that no fault excuses.
    Surprise(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Upload,
    Swap,
    Tus,
    Download,
    Turn,
    Command,
    Shell,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The caller was told that it had no effect.
    Refused,
    /// It may have taken effect, or may yet.
    Unknown,
}

/// A download that ended without an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Seen {
    /// 0 stands for no file.
    Version(u64),
    /// Only the start of a version.
    Short,
    Torn,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Upload,
        Self::Swap,
        Self::Tus,
        Self::Download,
        Self::Turn,
        Self::Command,
        Self::Shell,
    ];
}

impl Fact {
    /// The kind of operation that this was, and whether it succeeded.
    pub(super) fn operation(&self) -> Option<(Kind, bool)> {
        match *self {
            Self::Write { kind, outcome, .. } | Self::Run { kind, outcome, .. } => {
                Some((kind, outcome == Outcome::Done))
            }
            Self::Shell { outcome, .. } => Some((Kind::Shell, outcome == Outcome::Done)),
            Self::Read { seen, .. } => {
                Some((Kind::Download, matches!(seen, Some(Seen::Version(1..)))))
            }
            Self::Offset { .. } | Self::Ledger(_) | Self::Failed(_) | Self::Surprise(_) => None,
        }
    }
}
