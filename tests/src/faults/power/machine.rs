//! An executor whose power can be cut. Its disk is a temporary folder, and no real file system is harmed.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, JoinHandle};

use rand::prelude::*;

use super::synced::{Synced, path_of};
use super::syncs::{Listener, Request, Scope};
use crate::faults::rig::panic_in;
use crate::{Executor, Folder, Frontend, Instance, Program};

/// What becomes of a sync.
#[derive(Clone, Copy, Debug)]
pub enum Fate {
    Done,
    /// It succeeds, and keeps nothing.
    Ignored,
    /// It never returns.
    Stalled,
    /// The power goes before it keeps anything.
    Cut,
}

pub struct Machine {
    pub instance: Instance,
    /// The workspace, with the data directory in it.
    pub disk: Folder,
    /// Has the `ledger` of turns that ran, which no cut changes.
    pub(super) notes: Folder,
    _frontend: Frontend,
}

/// A running executor, which dropping this kills.
pub struct Power {
    switch: Sender<()>,
    thread: JoinHandle<(Synced, Option<String>)>,
}

impl Machine {
    pub async fn prepare() -> Self {
        // A hop that fails pauses for longer than this wait.
        let frontend = Frontend::alone(&["--tunnel-wait=100ms", "--log-level=warn"]).await;
        let notes = Folder::empty();
        notes.write("ledger", "");
        Self {
            instance: frontend.api().create().await,
            disk: Folder::empty(),
            notes,
            _frontend: frontend,
        }
    }

    /// Starts an executor, and asks `fate` about each of its syncs. Its agent answers with the prompt.
    pub async fn boot(&self, fate: impl FnMut(Scope, &Path) -> Fate + Send + 'static) -> Power {
        let ledger = self.notes.path("ledger");
        let agent = format!("read -r key; echo $key >> '{ledger}'; sleep 0.01; printf %s $key");
        let program = Executor::program(&self.instance.join)
            .args(&["--workspace", self.disk.root(), "--agent", &agent])
            .args(&["--log-level=warn", "--max-reconnect-pause=100ms"]);
        let (root, (switch, is_on)) = (PathBuf::from(self.disk.root()), mpsc::channel());
        let thread = thread::spawn(move || run(&program, &root, &is_on, fate));
        self.instance.answers().await;
        Power { switch, thread }
    }
}

impl Power {
    /// Kills the executor, unless a [`Fate::Cut`] has, and drops what it had not synced. With `luck`,
    /// some of that stays. Returns the executor's panic, if it had one.
    pub fn cut(self, luck: Option<&mut StdRng>) -> Option<String> {
        drop(self.switch);
        let (mut synced, panic) = self.thread.join().unwrap();
        if let Some(rng) = luck {
            synced.write_some_back(rng);
        }
        synced.drop_the_rest();
        panic
    }
}

fn run(
    program: &Program,
    root: &Path,
    is_on: &Receiver<()>,
    mut fate: impl FnMut(Scope, &Path) -> Fate,
) -> (Synced, Option<String>) {
    let (mut synced, listener) = (Synced::of(root), Listener::install());
    let (executor, mut waiting) = (program.spawn(), Vec::<Request>::new());
    while is_on.try_recv() == Err(TryRecvError::Empty) {
        waiting.extend(std::iter::from_fn(|| listener.next()));
        if waiting.is_empty() {
            continue;
        }
        // Syncs that overlap end in any order.
        let request = waiting.swap_remove(rand::random_range(0..waiting.len()));
        match fate(request.scope, &path_of(&request.file)) {
            Fate::Done if request.scope == Scope::FileSystem => {
                synced.sync_file_system(executor.id())
            }
            Fate::Done => synced.sync(&request.file),
            Fate::Ignored => {}
            Fate::Stalled => continue,
            Fate::Cut => break,
        }
        listener.answer(&request);
    }
    let panic = panic_in(&executor);
    // Before the listener, whose end would fail the syncs that wait.
    drop(executor);
    (synced, panic)
}
