//! Merging a stream of chunks into a directory.
//!
//! An archive gets a thread of its own. It waits on the network as much as on the disk, so slow
//! callers would otherwise use up the threads that all other file work shares. One that cannot have
//! a thread passes through a spool, so that a shared thread never waits for its caller.

use std::io;
use std::sync::mpsc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::sync::{Semaphore, oneshot};
use tokio_util::io::{StreamReader, SyncIoBridge};
use towline_shared::api::files::{Unpack, Unpacked};
use towline_shared::archive::{self, Error, Rules};
use towline_shared::limits::MB;
use towline_shared::{ApiError, Reason};

use crate::chunks;
use crate::files::{AbsolutePath, OnPath, Settings};
use crate::memory::{Spool, Spooled};
use crate::users::User;

/// Its buffers and its decompressor.
const UNPACKER_SIZE: usize = 512 * 1024;

/// For archives that have arrived whole. These wait for no caller, so a few at once are enough.
static FROM_SPOOLS: Semaphore = Semaphore::const_new(4);

/// It is unpacked as it arrives if there is a thread and room for that, and otherwise afterwards.
pub(crate) async fn unpack(
    settings: &Settings,
    request: Unpack,
    user: User,
    chunks: impl Stream<Item = io::Result<Bytes>> + Send + Unpin + 'static,
) -> Result<Unpacked, ApiError> {
    let path = AbsolutePath::resolve(&request.path.0, &user).await?;
    let rules = Rules {
        max_size: settings.max_archive_size,
        keeps_special_bits: true,
    };
    let (target, share) = (path.clone(), chunks::budget().try_take(UNPACKER_SIZE));
    let outcome = match share.and_then(|share| Some((share, Thread::start()?))) {
        Some((share, thread)) => {
            let input = SyncIoBridge::new(StreamReader::new(chunks));
            let (done, outcome) = oneshot::channel();
            let work = move || archive::unpack(input, &target, rules);
            thread.run(move || drop((done.send(user.run(work)), share)));
            outcome.await.map_err(ApiError::internal)?
        }
        None => {
            let input = receive(chunks, rules.max_size).await?;
            let turn = FROM_SPOOLS.acquire().await;
            let work = move || (archive::unpack(input, &target, rules), turn);
            user.spawn_blocking(work).await?.0
        }
    };
    let unpacked = outcome.or_else(refuse)?;
    Ok(Unpacked {
        success: true,
        path: path.to_string_lossy().into_owned(),
        files: unpacked.files,
        size: unpacked.size,
    })
}

async fn receive(
    mut chunks: impl Stream<Item = io::Result<Bytes>> + Unpin,
    max_size: u64,
) -> Result<Spooled, ApiError> {
    // Padding, long names and extended headers make a tar larger than what it unpacks to.
    let (mut spool, limit) = (Spool::new(), max_size.saturating_add(MB).saturating_mul(4));
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.or_else(|cause| refuse(Error::Invalid(cause)))?;
        spool.push(chunk).await.map_err(Spool::failure)?;
        if spool.len() > limit {
            return refuse(Error::TooLarge(max_size));
        }
    }
    Ok(spool.finish())
}

fn refuse<T>(error: Error) -> Result<T, ApiError> {
    match error {
        Error::Refused(..) => Err(ApiError::new(Reason::UnsafeEntry, error.to_string())),
        Error::Invalid(_) | Error::Incomplete(_) => {
            Err(ApiError::new(Reason::InvalidArchive, error.to_string()))
        }
        Error::TooLarge(_) => Err(ApiError::too_large(error.to_string())),
        Error::Disk(path, cause) => Err(cause).on("write", &path),
    }
}

/// A thread that has started, and waits for its work.
struct Thread(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl Thread {
    /// `None` at the sandbox's limit on processes.
    fn start() -> Option<Self> {
        let (sender, work) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let thread = std::thread::Builder::new().name("archive".into());
        thread.spawn(move || work.recv().map(|work| work())).ok()?;
        Some(Self(sender))
    }

    fn run(self, work: impl FnOnce() + Send + 'static) {
        let _ = self.0.send(Box::new(work));
    }
}
