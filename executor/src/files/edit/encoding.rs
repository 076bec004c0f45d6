//! How a file spells its text. An edit's texts are spelt likewise, so that no other byte changes.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

pub(super) const BOM: &str = "\u{feff}";

#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Utf8,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    /// The one that the file's BOM names, or else UTF-8.
    pub(super) fn of(file: &File) -> io::Result<Self> {
        let mut start = [0; 2];
        file.read_at(&mut start, 0)?;
        Ok(match start {
            [0xff, 0xfe] => Self::Utf16Le,
            [0xfe, 0xff] => Self::Utf16Be,
            _ => Self::Utf8,
        })
    }

    pub(super) fn encode(self, text: &str) -> Vec<u8> {
        match self {
            Self::Utf8 => text.into(),
            Self::Utf16Le => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Self::Utf16Be => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }

    /// Every character begins at a multiple of this.
    pub(super) fn unit(self) -> usize {
        match self {
            Self::Utf8 => 1,
            Self::Utf16Le | Self::Utf16Be => 2,
        }
    }
}
