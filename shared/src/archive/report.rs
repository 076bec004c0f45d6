//! What a packer could not take as it was, and how an archive tells its reader of that.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use tar::{Builder, EntryType, Header};

/// Why the archive is incomplete, for people.
pub(super) const FAILURE_KEY: &str = "TOWLINE.failure";
/// The same for programs, as an error's `reason`.
const REASON_KEY: &str = "TOWLINE.reason";
/// Present if the file before the header ends in zeros, in place of what could not be read.
pub(super) const DAMAGED_KEY: &str = "TOWLINE.damaged";
/// A JSON array of warnings.
pub(super) const CHANGED_KEY: &str = "TOWLINE.changed";

/// Problems of one kind beyond this many are only counted.
const MAX_NAMED: usize = 20;

#[derive(Debug, Default)]
pub struct Report {
    changed: Messages,
    unreadable: Messages,
    /// Whether anything but permissions kept a path from being read.
    has_io_error: bool,
}

#[derive(Debug, Default)]
struct Messages {
    named: Vec<String>,
    more: u64,
}

impl Report {
    /// One for each file that vanished or changed. The archive counts as whole all the same.
    pub fn warnings(&self) -> Vec<String> {
        self.changed.lines("changed or vanished")
    }

    /// What could not be read, if anything.
    pub fn failure(&self) -> Option<String> {
        let lines = self.unreadable.lines("could not be read");
        (!lines.is_empty()).then(|| lines.join("; "))
    }

    pub(super) fn note_change(&mut self, path: &Path, what: &str) {
        self.changed.push(format!("{} {what}", path.display()));
    }

    pub(super) fn note_unreadable(&mut self, path: &Path, cause: &io::Error) {
        self.has_io_error |= cause.kind() != ErrorKind::PermissionDenied;
        self.unreadable
            .push(format!("cannot read {}: {cause}", path.display()));
    }

    /// Appends a global pax header, which readers that do not know its keys pass over.
    pub(super) fn append_to(
        &self,
        tar: &mut Builder<impl Write>,
        is_damaged: bool,
    ) -> io::Result<()> {
        let mut records = record(CHANGED_KEY, &serde_json::to_string(&self.warnings())?);
        if let Some(failure) = self.failure() {
            let reason = match self.has_io_error {
                true => "io_error",
                false => "permission_denied",
            };
            records += &record(FAILURE_KEY, &failure);
            records += &record(REASON_KEY, reason);
        }
        if is_damaged {
            records += &record(DAMAGED_KEY, "1");
        }
        let mut header = empty_header(EntryType::XGlobalHeader);
        header.set_size(records.len() as u64);
        tar.append_data(&mut header, "report", records.as_bytes())
    }
}

/// Ends an archive so that any tar program fails, and prints `failure`.
///
/// The format has no entry for an error. A hard link to a name that does not exist creates nothing,
/// and is reported with that name. The header after it promises content that never comes, which
/// also fails a program that only lists.
pub(super) fn break_off(tar: &mut Builder<impl Write>, failure: &str) -> io::Result<()> {
    let mut link = empty_header(EntryType::Link);
    tar.append_link(&mut link, "TOWLINE-INCOMPLETE", failure)?;
    let mut cut = empty_header(EntryType::XHeader);
    cut.set_size(512);
    tar.append_data(&mut cut, "cut", io::empty())
}

impl Messages {
    fn push(&mut self, message: String) {
        match self.named.len() < MAX_NAMED {
            true => self.named.push(message),
            false => self.more += 1,
        }
    }

    fn lines(&self, what: &str) -> Vec<String> {
        let rest = (self.more > 0).then(|| format!("{} more {what}", self.more));
        self.named.iter().cloned().chain(rest).collect()
    }
}

pub(super) fn empty_header(kind: EntryType) -> Header {
    let mut header = Header::new_ustar();
    header.set_entry_type(kind);
    header.set_size(0);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// A record starts with its own length. Some readers split records at every line break.
pub(super) fn record(key: &str, value: &str) -> String {
    let rest = format!(" {key}={}\n", value.replace('\n', " "));
    format!("{:08}{rest}", rest.len() + 8)
}
