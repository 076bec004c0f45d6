//! Callers that keep an instance busy and write down what they were told, and the checker of that
//! history. They use only the API, and know nothing of what is being done to the daemons.

mod checker;
mod client;
mod files;
mod history;
mod runs;
mod shells;
mod tus;
mod versions;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rand::prelude::*;
use tokio::task::JoinSet;

pub use checker::{Verdict, check};
pub use history::{Event, Fact, Kind, Outcome, Seen};

use crate::{Instance, until};

/// Far longer than any wait that a fault may cause.
const HANG: Duration = Duration::from_secs(120);

pub struct Plan {
    pub seed: u64,
    /// The same instance through each frontend address. Every operation picks one.
    pub entrances: Vec<Instance>,
    /// A directory in the sandbox for the files.
    pub directory: String,
    /// The file that was given to [`Workload::agent`]. Its disk must never be full.
    pub ledger: String,
    /// Adds a writer that overwrites a file in place, which the checker must catch.
    pub careless_writer: bool,
}

pub struct Workload {
    shared: Arc<Shared>,
    workers: JoinSet<()>,
}

struct Shared {
    plan: Plan,
    history: std::sync::Mutex<Vec<Event>>,
    numbers: AtomicU64,
    is_over: AtomicBool,
}

/// One caller, who does one thing at a time.
struct Worker {
    shared: Arc<Shared>,
    rng: StdRng,
}

#[derive(Debug, Clone, Copy)]
enum Role {
    Write(&'static str),
    Swap,
    Resume,
    Overwrite,
    Read,
    Turn,
    Command,
    Shell,
}

/// Each with its mean pause in milliseconds. A file that seldom changes lets cut downloads go on.
const CAST: [(Role, u64); 11] = [
    (Role::Write(files::BUSY), 700),
    (Role::Write(files::BUSY), 700),
    (Role::Write(files::CALM), 8000),
    (Role::Swap, 700),
    (Role::Swap, 700),
    (Role::Resume, 600),
    (Role::Read, 300),
    (Role::Read, 300),
    (Role::Turn, 600),
    (Role::Command, 600),
    (Role::Shell, 300),
];

impl Workload {
    /// The executor's `--agent`. It notes each prompt in `ledger`, and answers with the prompt.
    pub fn agent(ledger: &str) -> String {
        format!("read -r key; {}", runs::script("$key", ledger))
    }

    pub fn start(plan: Plan) -> Self {
        let careless = plan.careless_writer.then_some((Role::Overwrite, 100));
        let mut seeds = StdRng::seed_from_u64(plan.seed);
        let shared = Arc::new(Shared {
            plan,
            history: Default::default(),
            numbers: AtomicU64::new(1),
            is_over: AtomicBool::new(false),
        });
        let mut workers = JoinSet::new();
        for (role, pause) in CAST.into_iter().chain(careless) {
            workers.spawn(Worker::new(&shared, seeds.random()).work(role, pause));
        }
        Self { shared, workers }
    }

    /// What has happened so far.
    pub fn history(&self) -> Vec<Event> {
        self.shared.history.lock().unwrap().clone()
    }

    /// Lets operations end, and then reads every file and the ledger. Faults must have stopped.
    pub async fn finish(mut self) -> Vec<Event> {
        self.shared.is_over.store(true, Ordering::Relaxed);
        while let Some(ended) = self.workers.join_next().await {
            ended.unwrap();
        }
        let mut auditor = Worker::new(&self.shared, 0);
        for file in files::ALL {
            until("a last read", async || auditor.read(file).await.is_some()).await;
        }
        until("the ledger is read", async || auditor.read_ledger().await).await;
        self.history()
    }
}

impl Worker {
    fn new(shared: &Arc<Shared>, seed: u64) -> Self {
        Self {
            shared: shared.clone(),
            rng: StdRng::seed_from_u64(seed),
        }
    }

    async fn work(mut self, role: Role, pause: u64) {
        let mut next = Instant::now();
        while !self.shared.is_over.load(Ordering::Relaxed) {
            let began = Instant::now();
            if began < next {
                tokio::time::sleep((next - began).min(Duration::from_millis(500))).await;
                continue;
            }
            if tokio::time::timeout(HANG, self.act(role)).await.is_err() {
                self.record(began, Fact::Surprise(format!("{role:?} hung")));
            }
            next = Instant::now() + Duration::from_millis(self.rng.random_range(0..2 * pause));
        }
    }

    async fn act(&mut self, role: Role) {
        match role {
            Role::Write(file) => self.write(file).await,
            Role::Swap => self.swap().await,
            Role::Resume => self.write_resumably().await,
            Role::Overwrite => self.overwrite_in_place().await,
            Role::Read => self.read_any().await,
            Role::Turn => self.turn().await,
            Role::Command => self.command().await,
            Role::Shell => self.shell().await,
        }
    }

    fn instance(&mut self) -> Instance {
        let entrances = &self.shared.plan.entrances;
        entrances.choose(&mut self.rng).unwrap().clone()
    }

    fn path(&self, file: &str) -> String {
        format!("{}/{file}", self.shared.plan.directory)
    }

    /// A unique number for a version or a key. It is never 0, which means no file.
    fn number(&self) -> u64 {
        self.shared.numbers.fetch_add(1, Ordering::Relaxed)
    }

    fn record(&self, began: Instant, fact: Fact) {
        let ended = Instant::now();
        let mut history = self.shared.history.lock().unwrap();
        history.push(Event { began, ended, fact });
    }
}
