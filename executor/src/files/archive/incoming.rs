//! Handing a request's body to blocking code.
//!
//! The work gets a thread of its own. It waits on the network as much as on the disk, so slow
//! callers would otherwise use up the threads that all other file work shares. A body that cannot have
//! a thread passes through a spool, so that a shared thread never waits for its caller.

use std::io::{self, ErrorKind, Read};
use std::sync::mpsc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::sync::{Semaphore, oneshot};
use tokio_util::io::{StreamReader, SyncIoBridge};
use towline_shared::ApiError;

use crate::chunks;
use crate::memory::Spool;
use crate::users::User;

/// Its buffers and its decompressor.
const READER_SIZE: usize = 512 * 1024;

/// For bodies that have arrived whole. These wait for no caller, so a few at once are enough.
static FROM_SPOOLS: Semaphore = Semaphore::const_new(4);

/// `work` reads the body as it arrives if there is a thread and room for that, and otherwise
/// afterwards. Then `refusal` words a body that breaks off, or is too large for `max_spooled`.
pub(super) async fn consume<T: Send + 'static>(
    mut chunks: impl Stream<Item = io::Result<Bytes>> + Send + Unpin + 'static,
    user: User,
    max_spooled: u64,
    refusal: impl Fn(io::Error) -> ApiError,
    work: impl FnOnce(&mut dyn Read) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let share = chunks::budget().try_take(READER_SIZE);
    if let Some((share, thread)) = share.and_then(|share| Some((share, Thread::start()?))) {
        let mut input = SyncIoBridge::new(StreamReader::new(chunks));
        let (done, outcome) = oneshot::channel();
        thread.run(move || drop((done.send(user.run(|| work(&mut input))), share)));
        return outcome.await.map_err(ApiError::internal)?;
    }
    let mut spool = Spool::new();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(&refusal)?;
        spool.push(chunk).await.map_err(Spool::failure)?;
        if spool.len() > max_spooled {
            return Err(refusal(ErrorKind::FileTooLarge.into()));
        }
    }
    let (mut input, turn) = (spool.finish(), FROM_SPOOLS.acquire().await);
    user.spawn_blocking(move || (work(&mut input), turn))
        .await?
        .0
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
