//! One command, run for its answer.

use std::pin::pin;
use std::time::Duration;

use nix::sys::signal::Signal;
use towline_shared::ApiError;
use towline_shared::api::process::{Finished, Run, Spec};
use towline_shared::limits::MB;
use towline_shared::units::show_size;

use super::capture::Capture;
use super::{Caller, Launched, Output, Printed, Processes, Turn};
use crate::memory::{Spool, Spooled};

const DEFAULT_TIMEOUT: f64 = 300.0;
const DEFAULT_OUTPUT: u64 = 16 * MB;
const MAX_OUTPUT: u64 = 256 * MB;

impl Processes {
    /// Dropping the future, as a caller who leaves does, kills the command.
    /// Its input is the request's own, and then `stdin`.
    pub(crate) async fn run(
        &self,
        request: Run,
        stdin: Spooled,
        turn: Turn,
    ) -> Result<Printed<Finished>, ApiError> {
        let timeout = Duration::try_from_secs_f64(request.timeout.unwrap_or(DEFAULT_TIMEOUT))
            .ok()
            .filter(|timeout| !timeout.is_zero());
        let timeout = timeout.ok_or_else(|| {
            ApiError::invalid_field("timeout must be a number of seconds above 0")
        })?;
        let max_output = request.max_output.unwrap_or(DEFAULT_OUTPUT);
        if max_output > MAX_OUTPUT {
            return Err(ApiError::invalid_field(format!(
                "max_output is over {}; write to a file and download that",
                show_size(MAX_OUTPUT)
            )));
        }
        let spec = Spec {
            command: Some(request.command),
            cwd: request.cwd,
            env: request.env.unwrap_or_default(),
            ..Spec::default()
        };
        let Launched {
            mut child,
            mut input,
            permit: _permit,
        } = self.start(spec, Caller::Api).await?;
        let mut own = Spool::new();
        let text = request.stdin.unwrap_or_default();
        own.push(text.into()).await.map_err(Spool::failure)?;
        drop(turn);

        // It ends only if it fails.
        let mut feed = pin!(async {
            for bytes in [own.finish(), stdin] {
                if let Err(cause) = input.copy(bytes).await {
                    return Spool::failure(cause);
                }
            }
            input.close().await;
            std::future::pending().await
        });
        let mut deadline = pin!(tokio::time::sleep(timeout));
        let (mut stdout, mut stderr) = (Capture::new(max_output), Capture::new(max_output));
        let (mut timed_out, mut has_exited) = (false, false);
        let exit = loop {
            tokio::select! {
                error = &mut feed => return Err(error),
                () = &mut deadline, if !timed_out && !has_exited => {
                    timed_out = true;
                    child.controls().signal(Signal::SIGKILL).await;
                }
                output = child.next() => match output {
                    Output::Stdout(bytes) => stdout.add(bytes).await.map_err(Spool::failure)?,
                    Output::Stderr(bytes) => stderr.add(bytes).await.map_err(Spool::failure)?,
                    Output::Exited(_) => has_exited = true,
                    Output::End(exit) => break exit,
                },
            }
        };
        Ok(Printed {
            outline: Finished {
                exit,
                stdout: String::new(),
                stderr: String::new(),
                timed_out,
                truncated: stdout.is_truncated() || stderr.is_truncated(),
            },
            stdout: stdout.finish().await.map_err(Spool::failure)?,
            stderr: stderr.finish().await.map_err(Spool::failure)?,
        })
    }
}
