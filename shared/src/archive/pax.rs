//! The pax records that matter here and that `tar` leaves to its caller.

use std::fs::Metadata;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;

use rustix::fs::Timespec;
use tar::{Builder, Entry, EntryType};

use super::report::{CHANGED_KEY, DAMAGED_KEY, FAILURE_KEY, empty_header, record};

#[derive(Default)]
pub(super) struct Records {
    /// Where there is one, the header's own time may be 0.
    pub(super) modified: Option<Timespec>,
    /// The content is then a map and fragments, not the file's bytes.
    pub(super) is_sparse: bool,
    /// What the packer could not read.
    pub(super) failure: Option<String>,
    /// Whether that includes the end of the file before this entry.
    pub(super) is_damaged: bool,
    pub(super) warnings: Option<Vec<String>>,
}

impl Records {
    pub(super) fn of(entry: &mut Entry<'_, impl Read>) -> io::Result<Self> {
        let mut found = Self::default();
        for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
            let value = String::from_utf8_lossy(record.value_bytes());
            match record.key().unwrap_or_default() {
                "mtime" => found.modified = time(&value),
                FAILURE_KEY => found.failure = Some(value.into_owned()),
                DAMAGED_KEY => found.is_damaged = true,
                CHANGED_KEY => found.warnings = serde_json::from_str(&value).ok(),
                key => found.is_sparse |= key.starts_with("GNU.sparse."),
            }
        }
        Ok(found)
    }
}

/// Gives the next entry this exact time.
pub(super) fn append_time(tar: &mut Builder<impl Write>, metadata: &Metadata) -> io::Result<()> {
    let time = format!("{}.{:09}", metadata.mtime(), metadata.mtime_nsec());
    let (mut header, record) = (empty_header(EntryType::XHeader), record("mtime", &time));
    header.set_size(record.len() as u64);
    tar.append_data(&mut header, "time", record.as_bytes())
}

fn time(text: &str) -> Option<Timespec> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanoseconds: u32 = format!("{fraction:0<9.9}").parse().ok()?;
    Some(Timespec {
        tv_sec: seconds.parse().ok()?,
        tv_nsec: nanoseconds.into(),
    })
}
