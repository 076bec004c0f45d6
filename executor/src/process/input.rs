//! Input and a terminal's size for a process of the table, from a caller who is not attached.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, TryStreamExt};
use tokio::time::sleep;
use towline_shared::api::process::Resize;
use towline_shared::{ApiError, Reason};

use super::table::Process;

/// A process may exit on its last input, before the end of that request has come.
const LAST_CHUNK_WAIT: Duration = Duration::from_secs(2);

impl Process {
    /// Returns once the process's pipe or terminal has taken all of `chunks`. No other caller's input
    /// comes in between.
    pub(crate) async fn write(
        &self,
        mut chunks: BoxStream<'_, Result<Bytes, ApiError>>,
    ) -> Result<(), ApiError> {
        let mut input = self.before_end(self.input.lock()).await?;
        while input.is_open() {
            let next = tokio::select! {
                next = chunks.try_next() => next?,
                () = self.end().then(|()| sleep(LAST_CHUNK_WAIT)) => break,
            };
            let Some(chunk) = next else {
                return Ok(());
            };
            self.before_end(input.write(&chunk)).await?;
        }
        Err(closed())
    }

    /// It follows the input that is under way. Input that is closed already stays so.
    pub(crate) async fn close_input(&self) {
        let close = async { self.input.lock().await.close().await };
        let _ = self.before_end(close).await;
    }

    pub(crate) fn resize(&self, Resize { cols, rows }: Resize) -> Result<(), ApiError> {
        let message = match self.has_terminal {
            _ if self.controls.resize(cols, rows) => return Ok(()),
            true => "the process has exited, and its terminal is closed",
            false => "the process was started without a terminal",
        };
        Err(ApiError::new(Reason::NoTerminal, message))
    }

    /// What the process left running may hold its input open, and never read it.
    async fn before_end<T>(&self, work: impl Future<Output = T>) -> Result<T, ApiError> {
        tokio::select! {
            biased;
            () = self.end() => Err(closed()),
            done = work => Ok(done),
        }
    }
}

fn closed() -> ApiError {
    let message = "the process takes no more input: its input is closed, or it has exited";
    ApiError::new(Reason::InputClosed, message)
}
