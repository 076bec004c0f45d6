//! The processes that outlive their callers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use towline_shared::api::process::{
    self as api, OutputPage, ProcessStatus, ReadOutput, SendSignal, Spec, Started,
};
use towline_shared::{ApiError, Fingerprint, Reason};

use super::blocks::{Shelf, Stream};
use super::controls::{Controls, parse_signal};
use super::log::{self, Log};
use super::pipe::Input;
use super::{Caller, Launched, Output, Printed, Processes, Turn};
use crate::memory::{Spool, Spooled};

/// The processes that are remembered after their exit. Those that exited earlier are forgotten.
const MAX_EXITED: usize = 64;

/// How long a process waits for attached readers that have all stopped, before it leaves them behind.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);

/// How long after its start a process waits for a first reader, rather than drop output. Whoever
/// started it needs that time to attach.
const FIRST_READER_WAIT: Duration = Duration::from_secs(2);

/// How long a deletion waits for its kill to take effect.
const KILL_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Table {
    /// Oldest first.
    processes: Mutex<Vec<Arc<Process>>>,
    /// IDs, in the order of their exits.
    exited: Mutex<VecDeque<String>>,
    /// Held while one starts, so that two requests with one key start one process.
    starting: tokio::sync::Mutex<()>,
}

pub(crate) struct Process {
    id: String,
    key: Option<Fingerprint>,
    /// As JSON.
    command: Spooled,
    pub(super) controls: Arc<Controls>,
    pub(super) input: tokio::sync::Mutex<Input>,
    pub(super) log: watch::Sender<Log>,
    pub(super) readers: watch::Sender<Readers>,
}

/// Those who are attached.
#[derive(Default)]
pub(super) struct Readers {
    pub(super) count: usize,
    /// How far the fastest has read.
    pub(super) furthest: u64,
    /// Whether anyone has attached or polled yet.
    pub(super) has_been_read: bool,
}

impl Processes {
    /// Starts a process, or finds the one that was started with the same `key`.
    pub(crate) async fn create(
        self: Arc<Self>,
        spec: Spec,
        key: Option<Fingerprint>,
        turn: Turn,
    ) -> Result<Started, ApiError> {
        // In a task of its own, so that a process that has started is always listed.
        let process = tokio::spawn(self.create_in_order(spec, key, turn)).await??;
        let process_id = process.id.clone();
        Ok(Started { process_id })
    }

    /// Oldest first.
    pub(crate) fn list(&self) -> Vec<(api::Process, Spooled)> {
        self.table
            .all()
            .iter()
            .map(|process| process.summary())
            .collect()
    }

    pub(crate) fn find(&self, id: &str) -> Result<Arc<Process>, ApiError> {
        let found = self
            .table
            .processes
            .lock()
            .iter()
            .find(|process| process.id == id)
            .cloned();
        found.ok_or_else(|| {
            ApiError::new(Reason::ProcessNotFound, format!("process not found: {id}"))
        })
    }

    /// Kills the process and forgets it.
    pub(crate) async fn delete(&self, id: &str) -> Result<(), ApiError> {
        let process = self.find(id)?;
        self.table.forget(id);
        process.controls.signal(Signal::SIGKILL).await;
        let mut log = process.log.subscribe();
        let _ = timeout(KILL_WAIT, log.wait_for(|log| log.exit.is_some())).await;
        Ok(())
    }

    pub(crate) async fn signal(&self, id: &str, request: SendSignal) -> Result<(), ApiError> {
        let signal = parse_signal(request.signal.as_deref().unwrap_or("TERM"))?;
        self.find(id)?.controls.signal(signal).await;
        Ok(())
    }

    async fn create_in_order(
        self: Arc<Self>,
        spec: Spec,
        key: Option<Fingerprint>,
        _turn: Turn,
    ) -> Result<Arc<Process>, ApiError> {
        let _one_at_a_time = self.table.starting.lock().await;
        if let Some(first) = self
            .table
            .all()
            .into_iter()
            .find(|process| key.is_some() && process.key == key)
        {
            return Ok(first);
        }
        let json = serde_json::to_vec(&spec.command).map_err(ApiError::internal)?;
        let mut command = Spool::new();
        command.push(json.into()).await.map_err(Spool::failure)?;
        let Launched {
            mut child,
            input,
            permit,
        } = self.start(spec, Caller::Api).await?;
        let process = Arc::new(Process {
            id: uuid::Uuid::new_v4().to_string(),
            key,
            command: command.finish(),
            controls: child.controls(),
            input: input.into(),
            log: watch::Sender::new(Log::new(self.settings.process_buffer)),
            readers: watch::Sender::default(),
        });
        self.table.processes.lock().push(process.clone());
        let (processes, running) = (self.clone(), process.clone());
        tokio::spawn(async move {
            let (mut shelf, mut left_behind) = (Shelf::default(), None);
            let first_reader_due = Instant::now() + FIRST_READER_WAIT;
            let exit = loop {
                let (stream, bytes) = match child.next().await {
                    Output::Stdout(bytes) => (Stream::Stdout, bytes),
                    Output::Stderr(bytes) => (Stream::Stderr, bytes),
                    Output::Exited(_) => {
                        running.controls.note_survivors().await;
                        continue;
                    }
                    Output::End(exit) => break exit,
                };
                log::append(&running.log, &mut shelf, stream, bytes).await;
                let lead = running.log.borrow().lead();
                running.await_reader(lead, first_reader_due).await;
                running.keep_pace(lead, &mut left_behind).await;
            };
            drop(permit);
            processes.table.note_exit(&running.id);
            running.log.send_modify(|log| log.exit = Some(exit));
            *running.input.lock().await = Input::default();
        });
        Ok(process)
    }
}

impl Table {
    fn all(&self) -> Vec<Arc<Process>> {
        self.processes.lock().clone()
    }

    fn forget(&self, id: &str) {
        self.processes.lock().retain(|process| process.id != id);
    }

    fn note_exit(&self, id: &str) {
        let mut exited = self.exited.lock();
        exited.push_back(id.to_owned());
        let listed = self.all();
        exited.retain(|id| listed.iter().any(|process| process.id == *id));
        if exited.len() > MAX_EXITED
            && let Some(earliest) = exited.pop_front()
        {
            self.forget(&earliest);
        }
    }
}

impl Process {
    /// The command may be long, so it is left out of the summary and given beside it, as JSON.
    pub(crate) fn summary(&self) -> (api::Process, Spooled) {
        let exit = self.log.borrow().exit;
        let summary = api::Process {
            process_id: self.id.clone(),
            command: None,
            status: exit.map_or(ProcessStatus::Running, |_| ProcessStatus::Exited),
            returncode: exit.map(|exit| exit.returncode),
            out_of_memory: exit.is_some_and(|exit| exit.out_of_memory),
        };
        (summary, self.command.clone())
    }

    pub(crate) async fn read(&self, request: ReadOutput) -> Result<Printed<OutputPage>, ApiError> {
        let after = self.position(request.after)?;
        let wait = Duration::try_from_secs_f64(request.wait.unwrap_or(0.0)).map_err(|_| {
            ApiError::invalid_parameter("invalid wait: expected a number of seconds")
        })?;
        self.readers
            .send_if_modified(|readers| !std::mem::replace(&mut readers.has_been_read, true));
        let mut log = self.log.subscribe();
        let has_news = |log: &Log| log.exit.is_some() || log.page_end() > after;
        let _ = timeout(wait, log.wait_for(has_news)).await;
        Ok(log.borrow().page(after))
    }

    /// Checks `after`, the bytes of output that a caller says it already has.
    pub(super) fn position(&self, after: Option<u64>) -> Result<u64, ApiError> {
        let (after, end) = (after.unwrap_or(0), self.log.borrow().end());
        match after <= end {
            true => Ok(after),
            false => Err(ApiError::invalid_parameter(format!(
                "invalid after: the output has only {end} bytes"
            ))),
        }
    }

    /// Waits until `deadline` if there is over `lead` of output and nobody has asked for any.
    async fn await_reader(&self, lead: u64, deadline: Instant) {
        if self.log.borrow().end() > lead && Instant::now() < deadline {
            let mut readers = self.readers.subscribe();
            let _ = timeout_at(deadline, readers.wait_for(|it| it.has_been_read)).await;
        }
    }

    /// Waits while even the fastest attached reader is over `lead` behind, so that one who keeps
    /// reading loses nothing. `left_behind` is where they stood when that wait last timed out.
    async fn keep_pace(&self, lead: u64, left_behind: &mut Option<u64>) {
        let (end, mut readers) = (self.log.borrow().end(), self.readers.subscribe());
        loop {
            let Readers {
                count, furthest, ..
            } = *readers.borrow_and_update();
            if count == 0 || end.saturating_sub(furthest) <= lead || *left_behind == Some(furthest)
            {
                return;
            }
            if timeout(STALL_TIMEOUT, readers.changed()).await.is_err() {
                *left_behind = Some(furthest);
            }
        }
    }
}
