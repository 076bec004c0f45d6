//! The processes that outlive their callers.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use nix::sys::signal::Signal;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, timeout};
use towline_shared::api::process::{
    self as api, OutputPage, ProcessStatus, ReadOutput, SendSignal, Spec, Started,
};
use towline_shared::{ApiError, Fingerprint, Reason};

use super::blocks::{Shelf, Stream};
use super::controls::{Controls, parse_signal};
use super::log::{self, Log};
use super::pace::{Pace, Readers};
use super::pipe::Input;
use super::{Caller, Child, Launched, Output, Printed, Processes, Reader, Turn};
use crate::memory::Spooled;
use crate::task;

/// The processes that are remembered after their exit. Those that exited earlier are forgotten.
const MAX_EXITED: usize = 64;

/// How long a kill is waited for.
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
    pub(crate) label: Option<Label>,
    pub(crate) has_terminal: bool,
    /// As JSON.
    command: Spooled,
    ended_at: OnceLock<Instant>,
    pub(super) controls: Arc<Controls>,
    pub(super) input: tokio::sync::Mutex<Input>,
    pub(super) log: watch::Sender<Log>,
    pub(super) readers: watch::Sender<Readers>,
}

/// What a door keeps with a process.
pub(crate) struct Label {
    pub(crate) tag: Option<String>,
    /// What was asked for, as the door's own JSON.
    pub(crate) config: Spooled,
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
        let process = task::spawn(self.create_in_order(spec, key, turn)).await??;
        let process_id = process.id.clone();
        Ok(Started { process_id })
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
        let _ = timeout(KILL_WAIT, process.end()).await;
        Ok(())
    }

    pub(crate) async fn signal(&self, id: &str, request: SendSignal) -> Result<(), ApiError> {
        let signal = parse_signal(request.signal.as_deref().unwrap_or("TERM"))?;
        self.find(id)?.controls.signal(signal).await;
        Ok(())
    }

    /// As [`create`](Self::create), for a door that finds its processes again by their labels. The
    /// reader has all of the output.
    pub(crate) async fn create_labelled(
        self: Arc<Self>,
        spec: Spec,
        caller: Caller,
        label: Label,
        turn: Turn,
    ) -> Result<Reader, ApiError> {
        let create = async move {
            let _turn = turn;
            let (process, child, permit) = self.add(spec, caller, None, Some(label)).await?;
            let reader = process.clone().follow();
            task::spawn(self.record(process, child, permit));
            Ok(reader)
        };
        task::spawn(create).await?
    }

    /// Oldest first.
    pub(crate) fn all(&self) -> Vec<Arc<Process>> {
        self.table.all()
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
        let (process, child, permit) = self.add(spec, Caller::Api, key, None).await?;
        task::spawn(self.clone().record(process.clone(), child, permit));
        Ok(process)
    }

    async fn add(
        &self,
        spec: Spec,
        caller: Caller,
        key: Option<Fingerprint>,
        label: Option<Label>,
    ) -> Result<(Arc<Process>, Child, OwnedSemaphorePermit), ApiError> {
        let json = serde_json::to_vec(&spec.command).map_err(ApiError::internal)?;
        let command = Spooled::of(json.into()).await?;
        let has_terminal = spec.pty.is_some();
        let Launched {
            child,
            input,
            permit,
        } = self.start(spec, caller).await?;
        let process = Arc::new(Process {
            id: uuid::Uuid::new_v4().to_string(),
            key,
            label,
            has_terminal,
            command,
            ended_at: OnceLock::new(),
            controls: child.controls(),
            input: input.into(),
            log: watch::Sender::new(Log::new(self.settings.process_buffer)),
            readers: watch::Sender::default(),
        });
        self.table.processes.lock().push(process.clone());
        Ok((process, child, permit))
    }

    /// Logs the child's output, and then its exit.
    async fn record(
        self: Arc<Self>,
        process: Arc<Process>,
        mut child: Child,
        permit: OwnedSemaphorePermit,
    ) {
        let (mut shelf, mut pace) = (Shelf::default(), Pace::new());
        let exit = loop {
            let (stream, bytes) = match child.next().await {
                Output::Stdout(bytes) => (Stream::Stdout, bytes),
                Output::Stderr(bytes) => (Stream::Stderr, bytes),
                Output::Exited(_) => {
                    process.controls.note_survivors().await;
                    continue;
                }
                Output::End(exit) => break exit,
            };
            log::append(&process.log, &mut shelf, stream, bytes).await;
            pace.keep(&process).await;
        };
        drop((child, permit));
        self.table.note_exit(&process.id);
        let _ = process.ended_at.set(Instant::now());
        process.log.send_modify(|log| log.exit = Some(exit));
        *process.input.lock().await = Input::default();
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
            timed_out: exit.is_some_and(|exit| exit.timed_out),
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

    /// The operating system's ID for it.
    pub(crate) fn pid(&self) -> u32 {
        self.controls.pid()
    }

    /// How long ago its output ended, if it has.
    pub(crate) fn since_end(&self) -> Option<Duration> {
        self.ended_at.get().map(Instant::elapsed)
    }

    /// Signals it and nothing that it has started, and then its output ends with it. A kill is waited for.
    pub(crate) async fn dismiss(&self, signal: Signal) {
        self.controls.dismiss(signal);
        if signal == Signal::SIGKILL {
            let _ = timeout(KILL_WAIT, self.end()).await;
        }
    }

    pub(super) async fn end(&self) {
        let mut log = self.log.subscribe();
        let _ = log.wait_for(|log| log.exit.is_some()).await;
    }
}
