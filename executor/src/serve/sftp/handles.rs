//! The files and directories that a client has open.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::Arc;

use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::listing::DirectoryReader;

/// A higher limit on descriptors counts as this one.
const MAX_DESCRIPTORS: u64 = 16_384;

/// SFTP's share of the executor's descriptors: half for one session and three quarters for all,
/// so that a client that leaks handles stops neither another session nor the other routes.
#[derive(Clone)]
pub(super) struct HandleBudget {
    per_session: usize,
    shared: Arc<Semaphore>,
}

impl HandleBudget {
    pub(super) fn of_this_process() -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self::new(limit.min(MAX_DESCRIPTORS) as usize)
    }

    pub(super) fn new(descriptors: usize) -> Self {
        Self {
            per_session: descriptors / 2,
            shared: Arc::new(Semaphore::new(descriptors * 3 / 4)),
        }
    }
}

pub(super) enum Open {
    File(File),
    Directory(DirectoryReader),
}

/// No number is used twice, so a stale handle never reaches another file.
pub(super) struct Handles {
    budget: HandleBudget,
    open: HashMap<u64, (Open, OwnedSemaphorePermit)>,
    last: u64,
}

impl Handles {
    pub(super) fn new(budget: HandleBudget) -> Self {
        Self {
            budget,
            open: HashMap::new(),
            last: 0,
        }
    }

    pub(super) fn limit(&self) -> usize {
        self.budget.per_session
    }

    /// Calls `open` only if there is room, since opening may create or empty a file.
    pub(super) fn add(&mut self, open: impl FnOnce() -> io::Result<Open>) -> io::Result<u64> {
        if self.open.len() == self.limit() {
            let message = format!("this session has {} files open already", self.limit());
            return Err(io::Error::other(message));
        }
        let permit = self.budget.shared.clone().try_acquire_owned();
        let permit = permit.map_err(|_| {
            io::Error::other("the sandbox's SFTP sessions have too many files open between them")
        })?;
        self.last += 1;
        self.open.insert(self.last, (open()?, permit));
        Ok(self.last)
    }

    pub(super) fn file(&self, handle: &[u8]) -> io::Result<&File> {
        match self.open.get(&number(handle)?) {
            Some((Open::File(file), _)) => Ok(file),
            _ => Err(unknown()),
        }
    }

    pub(super) fn directory(&mut self, handle: &[u8]) -> io::Result<&mut DirectoryReader> {
        match self.open.get_mut(&number(handle)?) {
            Some((Open::Directory(listing), _)) => Ok(listing),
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
