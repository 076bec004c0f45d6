//! The processes that outlive their callers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use towline_shared::process::{Command, Spec};
use towline_shared::{ApiError, Fingerprint, Reason};

use super::controls::Controls;
use super::log::{Channel, Log};
use super::pipe::Input;
use super::{Caller, Output, Processes, Started};

/// The processes that are remembered after their exit. Those that exited earlier are forgotten.
const MAX_EXITED: usize = 64;

/// How long a process waits for attached readers that have all stopped, before it leaves them behind.
const PATIENCE: Duration = Duration::from_secs(5);

/// How long after its start a process waits for a first reader, rather than drop output. Whoever
/// started it needs that time to attach.
const FIRST_READER_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Table {
    /// Oldest first.
    processes: Mutex<Vec<Arc<Process>>>,
    /// IDs, in the order of their exits.
    exited: Mutex<VecDeque<String>>,
    /// Held while one starts, so that two requests with one key start one process.
    starting: tokio::sync::Mutex<()>,
}

pub(super) struct Process {
    pub(super) id: String,
    key: Option<Fingerprint>,
    command: Option<Command>,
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
    pub(super) async fn create(
        self: Arc<Self>,
        spec: Spec,
        key: Option<Fingerprint>,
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
        let command = spec.command.clone();
        let Started {
            mut child,
            input,
            permit,
        } = self.start(spec, Caller::Api).await?;
        let capacity = self.settings.process_buffer;
        let process = Arc::new(Process {
            id: uuid::Uuid::new_v4().to_string(),
            key,
            command,
            controls: child.controls(),
            input: input.into(),
            log: watch::Sender::new(Log::new(capacity as usize)),
            readers: watch::Sender::default(),
        });
        self.table.processes.lock().push(process.clone());
        let (processes, running) = (self.clone(), process.clone());
        tokio::spawn(async move {
            let mut left_behind = None;
            let first_reader_due = Instant::now() + FIRST_READER_WAIT;
            let exit = loop {
                let (channel, bytes) = match child.next().await {
                    Output::Stdout(bytes) => (Channel::Stdout, bytes),
                    Output::Stderr(bytes) => (Channel::Stderr, bytes),
                    Output::Exited(_) => {
                        running.controls.note_survivors();
                        continue;
                    }
                    Output::End(exit) => break exit,
                };
                running.log.send_modify(|log| log.push(channel, &bytes));
                running.await_reader(capacity / 2, first_reader_due).await;
                running.keep_pace(capacity / 2, &mut left_behind).await;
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
    pub(super) fn all(&self) -> Vec<Arc<Process>> {
        self.processes.lock().clone()
    }

    pub(super) fn find(&self, id: &str) -> Result<Arc<Process>, ApiError> {
        let found = self
            .processes
            .lock()
            .iter()
            .find(|process| process.id == id)
            .cloned();
        found.ok_or_else(|| {
            ApiError::new(Reason::ProcessNotFound, format!("process not found: {id}"))
        })
    }

    pub(super) fn forget(&self, id: &str) {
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
    pub(super) fn show(&self) -> Value {
        let returncode = self.log.borrow().exit.map(|exit| exit.returncode);
        let status = returncode.map_or("running", |_| "exited");
        json!({"process_id": self.id, "command": self.command, "status": status, "returncode": returncode})
    }

    /// Waits until `deadline` if there is over `lead` of output and nobody has asked for any.
    async fn await_reader(&self, lead: u64, deadline: Instant) {
        if self.log.borrow().end > lead && Instant::now() < deadline {
            let mut readers = self.readers.subscribe();
            let _ = timeout_at(deadline, readers.wait_for(|it| it.has_been_read)).await;
        }
    }

    /// Waits while even the fastest attached reader is over `lead` behind, so that one who keeps
    /// reading loses nothing. `left_behind` is where they stood when patience last ran out.
    async fn keep_pace(&self, lead: u64, left_behind: &mut Option<u64>) {
        let (end, mut readers) = (self.log.borrow().end, self.readers.subscribe());
        loop {
            let Readers {
                count, furthest, ..
            } = *readers.borrow_and_update();
            if count == 0 || end.saturating_sub(furthest) <= lead || *left_behind == Some(furthest)
            {
                return;
            }
            if timeout(PATIENCE, readers.changed()).await.is_err() {
                *left_behind = Some(furthest);
            }
        }
    }
}
