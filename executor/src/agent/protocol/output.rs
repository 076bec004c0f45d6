//! What an agent prints, and what to say when it fails.

use std::io;

use bytes::Bytes;
use towline_shared::api::agent::AnyObject;
use towline_shared::api::process::Exit;

use super::{cannot_hold, check_result_size};
use crate::agent::session::Failure;
use crate::agent::text::{Document, Node, Rope};
use crate::memory::Spool;
use crate::process::{Child, Output};
use crate::task::spawn_blocking;

const STDERR_TAIL: usize = 4096;
const QUOTED: u64 = 200;
const INCOMPLETE: &str =
    "output may be missing: a process that the agent left running still holds it";

/// Dropping it kills the agent, unless that has exited.
pub(super) struct AgentOutput {
    child: Child,
    stderr: Vec<u8>,
    unread: Bytes,
    is_incomplete: bool,
}

impl AgentOutput {
    pub(super) fn new(child: Child) -> Self {
        Self {
            child,
            stderr: Vec::new(),
            unread: Bytes::new(),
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
                    return self.check(exit).map(|()| None);
                }
            }
        }
    }

    /// What the caller should know of an output that has ended.
    pub(super) fn warning(&self) -> Option<String> {
        self.is_incomplete.then(|| INCOMPLETE.to_owned())
    }

    fn check(&self, exit: Exit) -> Result<(), Failure> {
        Err(self.failure(match exit.returncode {
            0 => return Ok(()),
            _ if exit.out_of_memory => "was killed, since the sandbox ran out of memory".to_owned(),
            code @ (126 | 127) => format!("exited with {code} (its command runs in the workspace)"),
            code @ 1.. => format!("exited with {code}"),
            signal => format!("was killed by signal {}", -signal),
        }))
    }

    /// What `read` makes of the object on the next line that is not blank. It may block.
    pub(super) async fn object<T: Send + 'static>(
        &mut self,
        read: fn(&Node) -> io::Result<T>,
    ) -> Result<Option<T>, Failure> {
        let Some(line) = self.line().await? else {
            return Ok(None);
        };
        let is_small = line.is_small();
        let parse = move || -> io::Result<Result<T, Bytes>> {
            let json = Document::new(&line)?;
            match json.parse::<AnyObject>() {
                Ok(_) => read(json.root()).map(Ok),
                Err(_) => line.read(0..QUOTED).map(Err),
            }
        };
        let parsed = match is_small {
            true => parse(),
            false => spawn_blocking(parse).await.map_err(Into::into).flatten(),
        };
        parsed.map_err(cannot_hold)?.map(Some).map_err(|start| {
            let start = String::from_utf8_lossy(start.trim_ascii());
            self.failure(format_args!(
                "printed a line that is not a JSON object ({start:?})"
            ))
        })
    }

    /// The next that is not blank, from its first word.
    async fn line(&mut self) -> Result<Option<Rope>, Failure> {
        // A flood of short lines must leave the tunnel its turn.
        tokio::task::consume_budget().await;
        let mut line = Spool::new();
        loop {
            if line.len() == 0 {
                self.unread = self.unread.slice_ref(self.unread.trim_ascii_start());
            }
            let end = memchr::memchr(b'\n', &self.unread);
            let part = self.unread.split_to(end.unwrap_or(self.unread.len()));
            line.push(part).await.map_err(cannot_hold)?;
            if end.is_some() {
                break;
            }
            check_result_size(line.len())?;
            match self.chunk().await? {
                Some(chunk) => self.unread = chunk,
                None => break,
            }
        }
        Ok((line.len() > 0).then(|| line.finish().into()))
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
