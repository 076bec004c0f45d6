//! What the server sends.

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bytes::BufMut;

use super::request::EXTENSIONS;
use super::{MAX_DATA, attributes};

const VERSION: u8 = 2;
const STATUS: u8 = 101;
const HANDLE: u8 = 102;
const DATA: u8 = 103;
const NAME: u8 = 104;
const ATTRIBUTES: u8 = 105;
const EXTENDED: u8 = 201;

pub(super) enum Reply<'a> {
    Version,
    Done,
    End,
    Malformed,
    Handle(u64),
    /// From an offset, up to a length. It is read straight into the packet.
    Content(&'a File, u64, u32),
    Path(PathBuf),
    Entries(Vec<(OsString, Option<Metadata>)>),
    Attributes(Metadata),
    Numbers(Vec<u64>),
}

/// Whole packets, ready to send.
#[derive(Default)]
pub(super) struct Replies(Vec<u8>);

impl Replies {
    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    pub(super) fn push(&mut self, id: u32, reply: io::Result<Reply>) {
        let start = self.0.len();
        self.0.put_u32(0);
        if let Err(error) = reply.and_then(|reply| self.encode(id, reply)) {
            self.0.truncate(start + 4);
            let code = match error.kind() {
                ErrorKind::NotFound | ErrorKind::NotADirectory => 2,
                ErrorKind::PermissionDenied => 3,
                ErrorKind::Unsupported => 8,
                _ => 4,
            };
            self.status(id, code, &error.to_string());
        }
        self.fill_in_length(start);
    }

    fn encode(&mut self, id: u32, reply: Reply) -> io::Result<()> {
        match reply {
            Reply::Version => {
                self.head(VERSION, 3);
                for (name, version) in EXTENSIONS {
                    self.string(name.as_bytes());
                    self.string(version.as_bytes());
                }
            }
            Reply::Done => self.status(id, 0, "Success"),
            Reply::End => self.status(id, 1, "End of file"),
            Reply::Malformed => self.status(id, 5, "the request is cut short"),
            Reply::Handle(handle) => {
                self.head(HANDLE, id);
                self.string(&handle.to_be_bytes());
            }
            Reply::Content(file, offset, length) => self.content(id, file, offset, length)?,
            Reply::Path(path) => self.names(id, &[(path.into(), None)]),
            Reply::Entries(entries) => self.names(id, &entries),
            Reply::Attributes(metadata) => {
                self.head(ATTRIBUTES, id);
                attributes::encode(Some(&metadata), &mut self.0);
            }
            Reply::Numbers(numbers) => {
                self.head(EXTENDED, id);
                self.0
                    .extend(numbers.into_iter().flat_map(u64::to_be_bytes));
            }
        }
        Ok(())
    }

    fn content(&mut self, id: u32, file: &File, offset: u64, length: u32) -> io::Result<()> {
        let head = self.0.len();
        self.head(DATA, id);
        self.0.put_u32(0);
        let start = self.0.len();
        self.0.resize(start + MAX_DATA.min(length as usize), 0);
        match file.read_at(&mut self.0[start..], offset)? {
            0 if length > 0 => {
                self.0.truncate(head);
                return self.encode(id, Reply::End);
            }
            count => self.0.truncate(start + count),
        }
        self.fill_in_length(start - 4);
        Ok(())
    }

    fn names(&mut self, id: u32, entries: &[(OsString, Option<Metadata>)]) {
        self.head(NAME, id);
        self.0.put_u32(entries.len() as u32);
        for (name, metadata) in entries {
            self.string(name.as_bytes());
            match metadata {
                Some(metadata) => self.string(&attributes::long_name(name, metadata)),
                None => self.string(name.as_bytes()),
            }
            attributes::encode(metadata.as_ref(), &mut self.0);
        }
    }

    fn status(&mut self, id: u32, code: u32, message: &str) {
        self.head(STATUS, id);
        self.0.put_u32(code);
        self.string(message.as_bytes());
        self.string(b"en");
    }

    fn head(&mut self, kind: u8, id: u32) {
        self.0.put_u8(kind);
        self.0.put_u32(id);
    }

    fn string(&mut self, bytes: &[u8]) {
        self.0.put_u32(bytes.len() as u32);
        self.0.put_slice(bytes);
    }

    /// Sets the four bytes at `at` to the length of all that follows them.
    fn fill_in_length(&mut self, at: usize) {
        let length = (self.0.len() - at - 4) as u32;
        self.0[at..at + 4].copy_from_slice(&length.to_be_bytes());
    }
}
