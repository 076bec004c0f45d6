//! Packing a directory as a tar, and unpacking one into it.
//!
//! An archive gets a thread of its own. It waits on the network as much as on the disk, so slow
//! callers would otherwise use up the threads that all other file work shares. One that cannot have
//! a thread passes through a spool, so that a shared thread never waits for its caller.

mod pack;
mod stored;
mod unpack;

use std::sync::mpsc;

pub(crate) use pack::pack;
pub(crate) use unpack::unpack;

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
