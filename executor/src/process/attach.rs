//! Following a process of the table, and typing into it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;
use towline_shared::ApiError;
use towline_shared::api::process::Attach;
use towline_shared::process::{Control, Frame};

use super::log::{Log, Stream};
use super::peer::{Inlet, Outlet, Source, obey, relay};
use super::table::Process;

/// A place in a process's output. While it exists, the process keeps pace with it.
pub(crate) struct Reader {
    process: Arc<Process>,
    log: watch::Receiver<Log>,
    /// `None` for a caller who takes no output, and so sets no pace.
    position: Option<u64>,
}

impl Process {
    pub(crate) fn attach(self: Arc<Self>, request: Attach) -> Result<Reader, ApiError> {
        let position = self.position(request.after)?;
        let wants_output = request.output.unwrap_or(true);
        Ok(Reader::new(self, wants_output.then_some(position)))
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
        }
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
}

impl Source for Reader {
    async fn next_frame(&mut self) -> Frame {
        let position = self.position.unwrap_or(u64::MAX);
        let log = self
            .log
            .wait_for(|log| log.end > position || log.exit.is_some())
            .await;
        let log = log.expect("the process, which this holds, holds the sender");
        let (position, frame) = match log.pieces(position).next() {
            None => (position, Control::Exit(log.exit.unwrap_or_default()).into()),
            Some((start, ..)) if start > position => (
                start,
                Control::Dropped {
                    bytes: start - position,
                }
                .into(),
            ),
            Some((start, stream, bytes)) => {
                let frame = if stream == Stream::Stdout {
                    Frame::Stdout
                } else {
                    Frame::Stderr
                };
                (
                    start + bytes.len() as u64,
                    frame(Bytes::copy_from_slice(bytes)),
                )
            }
        };
        if let Some(own) = &mut self.position {
            *own = position;
            self.process
                .readers
                .send_modify(|readers| readers.furthest = readers.furthest.max(position));
        }
        frame
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.process
            .readers
            .send_modify(|readers| readers.count -= usize::from(self.position.is_some()));
    }
}
