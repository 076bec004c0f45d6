//! Following a process of the table, and typing into it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use towline_shared::ApiError;
use towline_shared::api::process::Attach;
use towline_shared::process::{Control, Frame};

use super::blocks::{Pieces, Stream};
use super::log::Log;
use super::peer::{Inlet, Outlet, Source, obey, relay};
use super::table::Process;

/// A place in a process's output. While it exists, the process keeps pace with it.
pub(crate) struct Reader {
    process: Arc<Process>,
    log: watch::Receiver<Log>,
    /// `None` for a caller who takes no output, and so sets no pace.
    position: Option<u64>,
    /// What follows the position, as far as it has been taken from the log.
    pieces: Pieces,
    /// Whether the process waits for it however long it stalls, and whoever else reads.
    is_lossless: bool,
}

impl Process {
    pub(crate) fn attach(self: Arc<Self>, request: Attach) -> Result<Reader, ApiError> {
        let position = self.position(request.after)?;
        let wants_output = request.output.unwrap_or(true);
        Ok(Reader::new(self, wants_output.then_some(position)))
    }

    /// A reader of all the output from now on. The process waits for it rather than drop any.
    pub(crate) fn follow(self: Arc<Self>) -> Reader {
        let position = self.log.borrow().end();
        self.readers
            .send_modify(|readers| readers.lossless.push(position));
        let mut reader = Reader::new(self, Some(position));
        reader.is_lossless = true;
        reader
    }
}

impl Reader {
    fn new(process: Arc<Process>, position: Option<u64>) -> Self {
        process.readers.send_modify(|readers| {
            let Some(position) = position else { return };
            readers.has_been_read = true;
            // How far those who have left had read says nothing about this one.
            if readers.count == 0 {
                readers.furthest = position;
            }
            readers.count += 1;
        });
        Self {
            log: process.log.subscribe(),
            process,
            position,
            pieces: Pieces::default(),
            is_lossless: false,
        }
    }

    pub(crate) fn process(&self) -> &Process {
        &self.process
    }

    /// Talks with the peer until the process ends or the peer leaves.
    pub(crate) async fn serve(
        mut self,
        outlet: &mut impl Outlet,
        inlet: &mut impl Inlet,
        ping_interval: Duration,
    ) -> Result<(), ApiError> {
        let process = self.process.clone();
        tokio::select! {
            () = relay(outlet, ping_interval, &mut self) => Ok(()),
            outcome = obey(inlet, &process.input, &process.controls) => outcome,
        }
    }

    fn skip(&mut self, lost: Range<u64>) -> Frame {
        self.move_to(lost.end);
        let bytes = lost.end - lost.start;
        Control::Dropped { bytes }.into()
    }

    fn move_to(&mut self, position: u64) {
        let before = self.position.replace(position);
        self.process.readers.send_modify(|readers| {
            readers.furthest = readers.furthest.max(position);
            if self.is_lossless {
                readers.release(before);
                readers.lossless.push(position);
            }
        });
    }
}

impl Source for Reader {
    async fn next_frame(&mut self) -> Frame {
        loop {
            if let Some((start, stream, bytes)) = self.pieces.next() {
                self.move_to(start + bytes.len() as u64);
                return match stream {
                    Stream::Stdout => Frame::Stdout(bytes),
                    Stream::Stderr => Frame::Stderr(bytes),
                };
            }
            let position = self.position.unwrap_or(u64::MAX);
            let has_news = |log: &Log| log.end() > position || log.exit.is_some();
            let (block, exit) = {
                let log = self.log.wait_for(has_news).await;
                let log = log.expect("the process, which this holds, holds the sender");
                (log.blocks(position).next(), log.exit)
            };
            let Some(block) = block else {
                return Control::Exit(exit.unwrap_or_default()).into();
            };
            let Range { start, end } = block.numbers;
            if start > position {
                return self.skip(position..start);
            }
            match block.pieces(position..end).await {
                Ok(pieces) => self.pieces = pieces,
                Err(error) => {
                    tracing::warn!(%error, "cannot read a process's kept output");
                    return self.skip(position..end);
                }
            }
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.process.readers.send_modify(|readers| {
            readers.count -= usize::from(self.position.is_some());
            if self.is_lossless {
                readers.release(self.position);
            }
        });
    }
}
