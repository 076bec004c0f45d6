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
    /// A process whose output is known, such as a `cat`. It notes `key` in the ledger, and is done if
    /// it exited with 0.
    Shell {
        kind: Kind,
        key: u64,
        outcome: Outcome,
        sent: usize,
        echoed: usize,
        /// Whether what came back is the start of what was sent.
        is_faithful: bool,
    },
    /// An edit that adds `key` to the end of a list.
    Edit {
        kind: Kind,
        key: u64,
        outcome: Outcome,
    },
    /// That list was read while edits went on.
    EditsSeen { count: usize, last: Option<u64> },
    /// That list at the end.
    Edits(Vec<u64>),
    /// A request to the origin. Its body and its answer's are both the version `key`.
    Post {
        way: Way,
        key: u64,
        outcome: Outcome,
        answer: Option<Seen>,
    },
    /// The origin got the head of that request, with these keys, tokens and cookies.
    Arrival { key: u64, credentials: Vec<String> },
    /// And then its body, which ended without an error.
    Delivery { key: u64, seen: Seen },
    /// A line that the sandbox was shown, and that has the service's key.
    Leak(String),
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
    Edit,
    Preview,
    Service,
    Proxy,
    McpExec,
    McpWrite,
    McpEdit,
    E2bUpload,
    E2bProcess,
}

/// How a request goes to the origin.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Preview,
    Service,
    /// To the proxy, with an `http://` URL.
    Proxy,
    /// To the proxy, in a `CONNECT`.
    Connect,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The caller was told that it had no effect.
    Refused,
    /// It may have taken effect, or may yet.
    Unknown,
}

/// A body that ended without an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Seen {
    /// 0 stands for no file.
    Version(u64),
    /// Only the start of a version.
    Short,
    Torn,
}

impl Kind {
    pub const ALL: [Self; 16] = [
        Self::Upload,
        Self::Swap,
        Self::Tus,
        Self::Download,
        Self::Turn,
        Self::Command,
        Self::Shell,
        Self::Edit,
        Self::Preview,
        Self::Service,
        Self::Proxy,
        Self::McpExec,
        Self::McpWrite,
        Self::McpEdit,
        Self::E2bUpload,
        Self::E2bProcess,
    ];
}

impl Fact {
    /// The kind of operation that this was, and whether it succeeded.
    pub(super) fn operation(&self) -> Option<(Kind, bool)> {
        match *self {
            Self::Write { kind, outcome, .. }
            | Self::Run { kind, outcome, .. }
            | Self::Shell { kind, outcome, .. }
            | Self::Edit { kind, outcome, .. } => Some((kind, outcome == Outcome::Done)),
            Self::Post { way, outcome, .. } => {
                let kind = match way {
                    Way::Preview => Kind::Preview,
                    Way::Service => Kind::Service,
                    Way::Proxy | Way::Connect => Kind::Proxy,
                };
                Some((kind, outcome == Outcome::Done))
            }
            Self::Read { seen, .. } => {
                Some((Kind::Download, matches!(seen, Some(Seen::Version(1..)))))
            }
            _ => None,
        }
    }
}
