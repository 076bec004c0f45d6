//! One command, run for its answer or for its output as that comes.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::OwnedSemaphorePermit;
use towline_shared::ApiError;
use towline_shared::api::process::{Finished, Run, Spec};
use towline_shared::limits::MB;
use towline_shared::units::show_size;

use super::capture::Capture;
use super::{Caller, Child, Launched, Output, Printed, Processes, Turn};
use crate::memory::{Spool, Spooled};

const DEFAULT_TIMEOUT: f64 = 300.0;
const DEFAULT_OUTPUT: u64 = 16 * MB;
const MAX_OUTPUT: u64 = 256 * MB;

/// A command under way, which waits while its output is not read. Dropping it, as a caller who leaves
/// does, kills the command.
pub(crate) struct Execution {
    child: Child,
    /// Writes its input. It ends only if it fails.
    feed: BoxFuture<'static, ApiError>,
    _permit: OwnedSemaphorePermit,
}

impl Processes {
    /// Its input is the request's own, and then `stdin`.
    pub(crate) async fn run(
        &self,
        request: Run,
        stdin: Spooled,
        turn: Turn,
    ) -> Result<Printed<Finished>, ApiError> {
        let max_output = request.max_output.unwrap_or(DEFAULT_OUTPUT);
        if max_output > MAX_OUTPUT {
            return Err(ApiError::invalid_field(format!(
                "max_output is over {}; write to a file and download that",
                show_size(MAX_OUTPUT)
            )));
        }
        let mut execution = self.execute(request, stdin, turn).await?;
        let (mut stdout, mut stderr) = (Capture::new(max_output), Capture::new(max_output));
        let exit = loop {
            match execution.next().await? {
                Output::Stdout(bytes) => stdout.add(bytes).await.map_err(Spool::failure)?,
                Output::Stderr(bytes) => stderr.add(bytes).await.map_err(Spool::failure)?,
                Output::Exited(_) => {}
                Output::End(exit) => break exit,
            }
        };
        Ok(Printed {
            outline: Finished {
                exit: exit.into(),
                stdout: String::new(),
                stderr: String::new(),
                truncated: stdout.is_truncated() || stderr.is_truncated(),
            },
            stdout: stdout.finish().await.map_err(Spool::failure)?,
            stderr: stderr.finish().await.map_err(Spool::failure)?,
        })
    }

    /// The same for a caller who takes the output as it comes.
    pub(crate) async fn run_streamed(
        &self,
        request: Run,
        stdin: Spooled,
        turn: Turn,
    ) -> Result<Execution, ApiError> {
        if request.max_output.is_some() {
            return Err(ApiError::invalid_field(
                "max_output is not for an event stream, which has all of the output; leave it out",
            ));
        }
        self.execute(request, stdin, turn).await
    }

    async fn execute(
        &self,
        request: Run,
        stdin: Spooled,
        _turn: Turn,
    ) -> Result<Execution, ApiError> {
        let spec = Spec {
            command: Some(request.command),
            cwd: request.cwd,
            env: request.env.unwrap_or_default(),
            timeout: request.timeout.or(Some(DEFAULT_TIMEOUT)),
            user: request.user,
            ..Spec::default()
        };
        let Launched {
            child,
            mut input,
            permit,
        } = self.start(spec, Caller::Api).await?;
        let own = Spooled::of(request.stdin.unwrap_or_default().into()).await?;
        let feed = async move {
            for bytes in [own, stdin] {
                if let Err(cause) = input.copy(bytes).await {
                    return Spool::failure(cause);
                }
            }
            input.close().await;
            std::future::pending().await
        };
        Ok(Execution {
            child,
            feed: feed.boxed(),
            _permit: permit,
        })
    }
}

impl Execution {
    /// It must not be called again after an error. Safe to cancel.
    pub(crate) async fn next(&mut self) -> Result<Output, ApiError> {
        tokio::select! {
            error = &mut self.feed => Err(error),
            output = self.child.next() => Ok(output),
        }
    }
}
