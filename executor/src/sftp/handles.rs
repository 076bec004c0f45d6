//! The files and directories that a client has open.

use std::collections::HashMap;
use std::fs::{File, ReadDir};
use std::io;

/// Well under the usual limit of 1,024 descriptors, which the whole executor shares.
pub(super) const MAX_HANDLES: usize = 256;

pub(super) enum Open {
    File(File),
    Directory(ReadDir),
}

/// No number is used twice, so a stale handle never reaches another file.
#[derive(Default)]
pub(super) struct Handles {
    open: HashMap<u64, Open>,
    last: u64,
}

impl Handles {
    /// Calls `open` only if there is room, since opening may create or empty a file.
    pub(super) fn add(&mut self, open: impl FnOnce() -> io::Result<Open>) -> io::Result<u64> {
        if self.open.len() == MAX_HANDLES {
            let message = format!("{MAX_HANDLES} handles are open already");
            return Err(io::Error::other(message));
        }
        self.last += 1;
        self.open.insert(self.last, open()?);
        Ok(self.last)
    }

    pub(super) fn file(&self, handle: &[u8]) -> io::Result<&File> {
        match self.open.get(&number(handle)?) {
            Some(Open::File(file)) => Ok(file),
            _ => Err(unknown()),
        }
    }

    pub(super) fn directory(&mut self, handle: &[u8]) -> io::Result<&mut ReadDir> {
        match self.open.get_mut(&number(handle)?) {
            Some(Open::Directory(entries)) => Ok(entries),
            _ => Err(unknown()),
        }
    }

    pub(super) fn close(&mut self, handle: &[u8]) -> io::Result<()> {
        let closed = self.open.remove(&number(handle)?);
        closed.map(drop).ok_or_else(unknown)
    }
}

fn number(handle: &[u8]) -> io::Result<u64> {
    let bytes = handle.try_into().map_err(|_| unknown())?;
    Ok(u64::from_be_bytes(bytes))
}

fn unknown() -> io::Error {
    io::Error::other("no such handle is open for that request")
}
