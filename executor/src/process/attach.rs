//! Following a process of the table, and typing into it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;
use towline_shared::process::{Control, Frame};

use super::log::{Channel, Log};
use super::peer::{Inlet, Outlet, Source};
use super::table::Process;

/// A place in a process's output. While it exists, the process keeps pace with it.
pub(super) struct Reader {
    process: Arc<Process>,
    log: watch::Receiver<Log>,
    /// `None` for a caller who takes no output, and so sets no pace.
    position: Option<u64>,
}

impl Reader {
    pub(super) fn new(process: Arc<Process>, position: Option<u64>) -> Self {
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

    pub(super) async fn serve(
        mut self,
        (mut outlet, mut inlet): (Outlet, Inlet),
        ping_interval: Duration,
    ) {
        let process = self.process.clone();
        let outcome = tokio::select! {
            () = outlet.relay(ping_interval, &mut self) => Ok(()),
            outcome = inlet.obey(&process.input, &process.controls) => outcome,
        };
        drop(self);
        outlet.close(inlet, outcome.err()).await;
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
            Some((start, channel, bytes)) => {
                let frame = if channel == Channel::Stdout {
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
