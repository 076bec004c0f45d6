//! Text that comes from outside: pasted, saved by an editor, or chosen by a peer.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

/// What must be percent-encoded for a name to stay text in a header or a URL.
pub const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The byte order mark, which editors on Windows put at the start of a file.
pub const BOM: &str = "\u{feff}";

/// How a file spells its text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Utf8,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    /// The one that the BOM at a file's start names, or else UTF-8.
    pub fn of(start: &[u8]) -> Self {
        match start {
            [0xff, 0xfe, ..] => Self::Utf16Le,
            [0xfe, 0xff, ..] => Self::Utf16Be,
            _ => Self::Utf8,
        }
    }

    pub fn encode(self, text: &str) -> Vec<u8> {
        match self {
            Self::Utf8 => text.into(),
            Self::Utf16Le => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Self::Utf16Be => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }

    /// Every character begins at a multiple of this.
    pub fn unit(self) -> usize {
        match self {
            Self::Utf8 => 1,
            Self::Utf16Le | Self::Utf16Be => 2,
        }
    }
}

/// Without the BOM and the white space that a file or a paste puts around a value.
pub fn trim_pasted(text: &str) -> &str {
    text.trim_start_matches(BOM).trim()
}

pub fn strip_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BOM.as_bytes()).unwrap_or(bytes)
}

/// At most `longest` characters, with a space for each control character.
pub fn one_line(text: &str, longest: usize) -> String {
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    text.chars().take(longest).map(printable).collect()
}

/// Whether a path begins with `~` or `~USER`, and not with a file's name such as `~$report.docx`.
pub fn is_in_a_home(path: &str) -> bool {
    let Some(rest) = path.strip_prefix('~') else {
        return false;
    };
    let (user, marks) = match rest.split_once('/') {
        Some((user, _)) => (user, "_-."),
        None => (rest, "_-"),
    };
    user.chars()
        .all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}
