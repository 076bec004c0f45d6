//! What the server sends.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bytes::BufMut;
use rustix::fs::Stat;
use rustix::io::Errno;

use super::listing::Entry;
use super::request::EXTENSIONS;
use super::{MAX_DATA, MAX_PACKET, attributes};

const VERSION: u8 = 2;
const STATUS: u8 = 101;
const HANDLE: u8 = 102;
const DATA: u8 = 103;
const NAME: u8 = 104;
const ATTRIBUTES: u8 = 105;
const EXTENDED: u8 = 201;

const NO_SUCH_FILE: u32 = 2;
const PERMISSION_DENIED: u32 = 3;
const FAILURE: u32 = 4;
const BAD_MESSAGE: u32 = 5;
const UNSUPPORTED: u32 = 8;

pub(super) enum Reply<'a> {
    Version,
    Done,
    End,
    Malformed,
    Unsupported,
    Handle(u64),
    /// From an offset, up to a length. It is read straight into the packet.
    Content(&'a File, u64, u32),
    Path(PathBuf),
    Entries(Vec<Entry>),
    Attributes(Stat),
    Numbers(Vec<u64>),
    /// Of users, then of groups.
    OwnerNames([Vec<String>; 2]),
}

/// Whole packets, ready to send.
#[derive(Default)]
pub(super) struct Replies(Vec<u8>);

impl Replies {
    pub(super) fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn into_bytes(mut self) -> Vec<u8> {
        self.0.shrink_to_fit();
        self.0
    }

    pub(super) fn push(&mut self, id: u32, reply: io::Result<Reply>) {
        let start = self.0.len();
        self.0.put_u32(0);
        if let Err(error) = reply.and_then(|reply| self.encode(id, reply)) {
            self.0.truncate(start + 4);
            self.status(id, status_code(&error), &error.to_string());
        }
        self.fill_in_length(start);
    }

    fn encode(&mut self, id: u32, reply: Reply) -> io::Result<()> {
        let start = self.0.len();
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
            Reply::Malformed => self.status(id, BAD_MESSAGE, "the request is cut short"),
            Reply::Unsupported => self.status(id, UNSUPPORTED, "the request is not supported"),
            Reply::Handle(handle) => {
                self.head(HANDLE, id);
                self.string(&handle.to_be_bytes());
            }
            Reply::Content(file, offset, length) => self.content(id, file, offset, length)?,
            Reply::Path(path) => {
                let entry = Entry {
                    line: path.as_os_str().as_bytes().into(),
                    name: path.into(),
                    metadata: None,
                };
                self.names(id, &[entry]);
            }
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
            Reply::OwnerNames(lists) => {
                self.head(EXTENDED, id);
                for names in lists {
                    let list = self.0.len();
                    self.0.put_u32(0);
                    names.iter().for_each(|name| self.string(name.as_bytes()));
                    self.fill_in_length(list);
                }
            }
        }
        match self.0.len() - start <= MAX_PACKET {
            true => Ok(()),
            false => Err(io::Error::other("the answer does not fit in a packet")),
        }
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

    fn names(&mut self, id: u32, entries: &[Entry]) {
        self.head(NAME, id);
        self.0.put_u32(entries.len() as u32);
        for entry in entries {
            self.string(entry.name.as_bytes());
            self.string(&entry.line);
            attributes::encode(entry.metadata.as_ref(), &mut self.0);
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

/// The code that OpenSSH's server gives for the same error, since clients' exceptions follow it.
fn status_code(error: &io::Error) -> u32 {
    match (Errno::from_io_error(error), error.kind()) {
        (Some(Errno::LOOP | Errno::BADF), _) => NO_SUCH_FILE,
        (Some(Errno::NOSYS), _) => UNSUPPORTED,
        (_, ErrorKind::NotFound | ErrorKind::NotADirectory) => NO_SUCH_FILE,
        (_, ErrorKind::PermissionDenied) => PERMISSION_DENIED,
        (_, ErrorKind::InvalidInput | ErrorKind::InvalidFilename) => BAD_MESSAGE,
        _ => FAILURE,
    }
}
