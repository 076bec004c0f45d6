//! What an agent prints, and what to say when it fails.

use bytes::{Bytes, BytesMut};
use serde_json::{Map, Value};
use towline_shared::body;

use super::check_result_size;
use crate::agent::session::Failure;
use crate::process::{Child, Output};

const STDERR_TAIL: usize = 4096;
const QUOTED: usize = 200;
const INCOMPLETE: &str =
    "output may be missing: a process that the agent left running still holds it";

/// Dropping it kills the agent, unless that has exited.
pub(super) struct AgentOutput {
    child: Child,
    stderr: Vec<u8>,
    unread: BytesMut,
    /// How much of `unread` is known to hold no line break.
    searched: usize,
    is_incomplete: bool,
}

impl AgentOutput {
    pub(super) fn new(child: Child) -> Self {
        Self {
            child,
            stderr: Vec::new(),
            unread: BytesMut::new(),
            searched: 0,
            is_incomplete: false,
        }
    }

    /// The next bytes of standard output, or `None` after an exit with 0. Safe to cancel.
    pub(super) async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        loop {
            match self.child.next().await {
                Output::Stdout(bytes) => return Ok(Some(bytes)),
                Output::Stderr(bytes) => {
                    self.stderr.extend_from_slice(&bytes);
                    self.stderr
                        .drain(..self.stderr.len().saturating_sub(STDERR_TAIL));
                }
                Output::Exited(_) => {}
                Output::End(exit) => {
                    self.is_incomplete = exit.incomplete;
                    return self.check(exit.returncode).map(|()| None);
                }
            }
        }
    }

    /// What the caller should know of an output that has ended.
    pub(super) fn warning(&self) -> Option<String> {
        self.is_incomplete.then(|| INCOMPLETE.to_owned())
    }

    fn check(&self, returncode: i32) -> Result<(), Failure> {
        Err(self.failure(match returncode {
            0 => return Ok(()),
            code @ (126 | 127) => format!("exited with {code} (its command runs in the workspace)"),
            code @ 1.. => format!("exited with {code}"),
            signal => format!("was killed by signal {}", -signal),
        }))
    }

    /// The object on the next line that is not blank. Safe to cancel.
    pub(super) async fn object(&mut self) -> Result<Option<Map<String, Value>>, Failure> {
        loop {
            // A flood of short lines must leave the tunnel its turn.
            tokio::task::consume_budget().await;
            let end = self.unread[self.searched..]
                .iter()
                .position(|&byte| byte == b'\n');
            let line = match end {
                Some(end) => self.unread.split_to(self.searched + end + 1),
                None => {
                    self.searched = self.unread.len();
                    check_result_size(self.searched)?;
                    match self.chunk().await? {
                        Some(chunk) => {
                            self.unread.extend_from_slice(&chunk);
                            continue;
                        }
                        None if self.unread.is_empty() => return Ok(None),
                        None => self.unread.split(),
                    }
                }
            };
            self.searched = 0;
            let line = line.trim_ascii();
            if !line.is_empty() {
                return body::parse_json(line).map(Some).map_err(|_| {
                    let start = String::from_utf8_lossy(&line[..line.len().min(QUOTED)]);
                    self.failure(format_args!(
                        "printed a line that is not a JSON object ({start:?})"
                    ))
                });
            }
        }
    }

    /// Says that the agent did `what`, with the end of its standard error.
    pub(super) fn failure(&self, what: impl std::fmt::Display) -> Failure {
        let what = match self.is_incomplete {
            true => format!("{what} ({INCOMPLETE})"),
            false => what.to_string(),
        };
        Failure::Agent(match String::from_utf8_lossy(&self.stderr).trim() {
            "" => format!("the agent {what}"),
            stderr => format!("the agent {what}: {stderr}"),
        })
    }
}
