//! One command, run for its answer.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use nix::sys::signal::Signal;
use towline_shared::ApiError;
use towline_shared::api::process::{Finished, Run, Spec};
use towline_shared::limits::MB;
use towline_shared::units::show_size;

use super::text::{leading_fragment, whole_characters};
use super::{Caller, Launched, Output, Processes};

const DEFAULT_TIMEOUT: f64 = 300.0;
const DEFAULT_OUTPUT: u64 = 16 * MB;
const MAX_OUTPUT: u64 = 256 * MB;

impl Processes {
    /// Dropping the future, as a caller who leaves does, kills the command.
    pub(crate) async fn run(&self, request: Run) -> Result<Finished, ApiError> {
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

        let mut feed = pin!(async {
            input
                .write(request.stdin.unwrap_or_default().as_bytes())
                .await;
            input.close().await;
            std::future::pending::<()>().await;
        });
        let mut deadline = pin!(tokio::time::sleep(timeout));
        let (mut stdout, mut stderr) = (Capture::new(max_output), Capture::new(max_output));
        let (mut timed_out, mut has_exited) = (false, false);
        let exit = loop {
            tokio::select! {
                () = &mut feed => {}
                () = &mut deadline, if !timed_out && !has_exited => {
                    timed_out = true;
                    child.controls().signal(Signal::SIGKILL).await;
                }
                output = child.next() => match output {
                    Output::Stdout(bytes) => stdout.add(&bytes),
                    Output::Stderr(bytes) => stderr.add(&bytes),
                    Output::Exited(_) => has_exited = true,
                    Output::End(exit) => break exit,
                },
            }
        };
        let truncated = stdout.is_truncated || stderr.is_truncated;
        Ok(Finished {
            exit,
            stdout: stdout.into_text(),
            stderr: stderr.into_text(),
            timed_out,
            truncated,
        })
    }
}

/// The start and the end of an output, half of the limit each.
struct Capture {
    limit: usize,
    start: Vec<u8>,
    end: VecDeque<u8>,
    is_truncated: bool,
}

impl Capture {
    fn new(limit: u64) -> Self {
        Self {
            limit: limit as usize,
            start: Vec::new(),
            end: VecDeque::new(),
            is_truncated: false,
        }
    }

    fn add(&mut self, bytes: &[u8]) {
        let (start, end) = bytes.split_at(bytes.len().min(self.limit / 2 - self.start.len()));
        self.start.extend_from_slice(start);
        let room = self.limit.div_ceil(2);
        self.is_truncated |= self.end.len() + end.len() > room;
        let end = &end[end.len().saturating_sub(room)..];
        self.end
            .drain(..(self.end.len() + end.len()).saturating_sub(room));
        self.end.extend(end);
    }

    fn into_text(self) -> String {
        let Self {
            mut start, mut end, ..
        } = self;
        let mut end = &*end.make_contiguous();
        if self.is_truncated {
            start.truncate(whole_characters(&start));
            end = &end[leading_fragment(end)..];
        }
        start.extend_from_slice(end);
        String::from_utf8(start)
            .unwrap_or_else(|invalid| String::from_utf8_lossy(invalid.as_bytes()).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_start_and_the_end_are_kept_in_whole_characters(text in "[aé字😀]{0,30}", limit in 0..60usize, chunk in 1..20usize) {
            let mut capture = Capture::new(limit as u64);
            text.as_bytes().chunks(chunk).for_each(|bytes| capture.add(bytes));
            prop_assert_eq!(capture.is_truncated, text.len() > limit);
            let expected = match text.len() > limit {
                false => text.clone(),
                true => [&text[..text.floor_char_boundary(limit / 2)], &text[text.ceil_char_boundary(text.len() - limit.div_ceil(2))..]].concat(),
            };
            prop_assert_eq!(capture.into_text(), expected);
        }
    }
}
